"""A text's attention weights, and a web page that displays them."""

from __future__ import annotations

import base64
import dataclasses
import html
import importlib.resources
import json

import numpy as np
import tensorflow as tf

from keras_bert.inspection.hidden_states import encode_texts
from keras_bert.layers import packing
from keras_bert.tasks.keras_facade import Task
from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath

MAX_TOKENS = 256  # BERT-Base's page is then 25 MB. The size is quadratic in the token count.
CONTENT_TYPE = "attention_page"


@dataclasses.dataclass(frozen=True)
class Attention:
    """The attention weights of one text. A notebook displays it as an interactive page.

    Attributes:
        tokens: The text's tokens, including the special ones.
        weights: `[layers, heads, tokens, tokens]`. `weights[layer, head, i, j]` is the weight of
            token `j` for the query token `i`.
    """

    tokens: list[str]
    weights: np.ndarray

    def to_html(self) -> str:
        """Returns a page that needs no other file and no network."""
        quantized_weights = np.round(self.weights * 65535).astype("<u2")
        data = {
            "tokens": self.tokens,
            "layers": self.weights.shape[0],
            "heads": self.weights.shape[1],
            "weights": base64.b64encode(quantized_weights.tobytes()).decode(),
        }
        page = importlib.resources.files(__package__).joinpath("attention.html").read_text("utf-8")
        # With "<" escaped, no token can close the script element that holds the data.
        return page.replace("ATTENTION_DATA", json.dumps(data).replace("<", r"\u003c"))

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Writes the page to `path`. Replacing any file but an earlier page needs `overwrite`."""
        with files.open_output_file(path, content_type=CONTENT_TYPE, overwrite=overwrite) as file:
            file.write(self.to_html())

    def _repr_html_(self) -> str:
        height = max(24 * len(self.tokens), 48 * len(self.weights)) + 200
        style = f"width: 100%; height: {min(height, 900)}px; border: 0"
        page = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def attention(task: Task, text: str, pair: str | None = None) -> Attention:
    """Computes the attention weights of every layer and head for one input.

    Args:
        task: Any task, for its tokenizer and encoder.
        text: The text. With `pair`, it may have at most 256 tokens, or `task.max_length`.
        pair: The second text of a pair.

    Returns:
        An `Attention`.
    """
    encoded, is_truncated = encode_texts(task, [text], [pair])
    if is_truncated[0] or len(encoded.ids) > MAX_TOKENS:
        limit = min(task.max_length, MAX_TOKENS)
        raise InputError(f"The text has more than {limit} tokens: pass a shorter one.")
    layer_weights = task.encoder(packing.pack(encoded), output_attentions=True)["attentions"]
    display_tokens = task.tokenizer.get_display_tokens()
    tokens = [display_tokens[token_id] for token_id in encoded.ids.numpy()]
    return Attention(tokens, tf.cast(tf.concat(layer_weights, 0), tf.float32).numpy())
