"""A model directory in memory."""

import dataclasses
from typing import Any

import numpy as np

# transformers numbers the positions of these model types from `pad_token_id + 1`.
_ROBERTA_MODEL_TYPES = ("roberta", "xlm-roberta", "camembert")
_MPNET_POSITION_OFFSET = 2


@dataclasses.dataclass
class Checkpoint:
    """The settings, vocabulary and weights of a model, as transformers stores them.

    Attributes:
        name: The name or path that the user gave, for messages.
        json_files: The parsed JSON files, by relative path.
        vocabulary: The tokens, ordered by id.
        weights: The arrays, by their keys in the files. Kernels are `[units, inputs]`.
        module_weights: The arrays of each sentence-transformers module, by its directory.
        revision: The commit that was downloaded, or None if `name` is not a Hugging Face name.
    """

    name: str
    json_files: dict[str, Any]
    vocabulary: list[str]
    weights: dict[str, np.ndarray]
    module_weights: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    revision: str | None = None

    @property
    def config(self) -> dict[str, Any]:
        return self.json_files["config.json"]

    @property
    def model_type(self) -> str:
        return self.config.get("model_type", "bert")

    @property
    def architecture(self) -> str:
        """The transformers class that saved the model, or an empty string."""
        return "".join(self.config.get("architectures") or [])

    @property
    def position_offset(self) -> int:
        """The number of unused rows at the start of the position table."""
        if self.model_type in _ROBERTA_MODEL_TYPES:
            pad_token_id = self.config.get("pad_token_id")
            return 2 if pad_token_id is None else pad_token_id + 1
        return _MPNET_POSITION_OFFSET if self.model_type == "mpnet" else 0

    @property
    def max_length(self) -> int:
        """The largest token count of one text that the model has positions for."""
        return self.config.get("max_position_embeddings", 512) - self.position_offset

    def describe_key(self, key: str) -> str:
        """Returns the weight `key` as the user's files spell it, for messages."""
        return key
