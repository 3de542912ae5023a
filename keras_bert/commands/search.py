"""keras-bert search --index_dir=DIRECTORY [QUERY ...]

Writes each query's best documents: as text on a terminal, and otherwise as a line of JSON for each
hit. The queries come from the arguments, --input_file or standard input.
"""

import dataclasses
import re
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

from absl import flags

from keras_bert.commands import console, flag_definitions
from keras_bert.data import ids, readers, streams
from keras_bert.data.config import CORPUS_FIELDS, DataConfig
from keras_bert.data.examples import TextExample
from keras_bert.search.config import DEFAULT_TOP_K, RetrievalConfig
from keras_bert.tasks.embedding.config import EmbedderSettings
from keras_bert.tasks.flags import list_other_flags
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, Config, define_field
from keras_bert.utils.errors import InputError
from keras_bert.workflows.model_config import InferenceConfig

TAKES_TEXTS = True
_BOLD, _REVERSE, _RESET = "\x1b[1m", "\x1b[7m", "\x1b[0m"
_MAX_DISPLAYED_CHARACTERS = 400


@dataclasses.dataclass(frozen=True)
class QueryConfig(Config):
    input_file: str | None = define_field(None, "One query on each line, or a table of queries.")
    top_k: int = define_field(DEFAULT_TOP_K, "The number of hits for each query.", minimum=1)
    reader: str | None = define_field(None, "A model that extracts an answer from the first hit.")


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, RetrievalConfig, ESSENTIAL_GROUP)
    flag_definitions.define_flags(flag_values, QueryConfig, ESSENTIAL_GROUP)
    flag_definitions.define_flags(
        flag_values, InferenceConfig, exclude=list_other_flags(EmbedderSettings)
    )
    flag_definitions.define_flags(flag_values, DataConfig, "Data", include=CORPUS_FIELDS)


def run(options: flags.FlagValues, texts: list[str]) -> None:
    from keras_bert.workflows import retrieval

    config = flag_definitions.read_config(options, QueryConfig)
    if texts and config.input_file:
        raise InputError("Pass queries as arguments or in `input_file`, not both.")
    if texts:
        for name in flag_definitions.get_specified_flags(options, DataConfig):
            raise InputError(f"`{name}` describes a file, but the queries are arguments.")
    # Here, `top_k` counts hits and is not a setting of the model.
    model_config = flag_definitions.read_config(options, InferenceConfig)
    index, arguments = retrieval.open_index(
        flag_definitions.read_config(options, RetrievalConfig),
        dataclasses.replace(model_config, top_k=None),
    )
    reader = retrieval.load_auxiliary_model(config.reader, "answer")
    queries: Iterable[TextExample] = map(TextExample, texts)
    if not texts:
        path = config.input_file or streams.STANDARD_INPUT
        data_config = flag_definitions.read_config(options, DataConfig)
        queries = readers.read_inputs(path, data_config, split_pairs=False)
    for query in (query for query in queries if query.text.strip()):
        [hits] = index.search([query.text], config.top_k, reader=reader, **arguments)
        if sys.stdout.isatty():
            print(format_hits(query.text, hits), flush=True)
        else:
            fields = {"query": query.text}
            if query.id is not None:
                fields["query_id"] = ids.convert_id_to_text(query.id)
            for rank, hit in enumerate(hits, 1):
                console.emit({**fields, "rank": rank, **hit})


def format_hits(query: str, hits: list[dict[str, Any]]) -> str:
    """Returns the terminal text for one query, with any answer in reverse video."""
    lines = [f"{_BOLD}{_blank_control_characters(query)}{_RESET}"]
    for rank, hit in enumerate(hits, 1):
        text, answer = _blank_control_characters(hit["text"]), hit.get("answer")
        if answer and answer["text"]:
            start, end = answer["start"], answer["end"]
            text = f"{text[:start]}{_REVERSE}{text[start:end]}{_RESET}{text[end:]}"
        elif len(text) > _MAX_DISPLAYED_CHARACTERS:
            text = text[:_MAX_DISPLAYED_CHARACTERS] + "…"
        heading = _blank_control_characters(f"{hit['title']} [{hit['id']}]".strip())
        lines += [f"\n{rank:>2}. {_BOLD}{heading}{_RESET}  {hit['score']:.3f}"]
        lines += textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
    return "\n".join(lines if hits else [*lines, "No document matches."]) + "\n"


def _blank_control_characters(text: str) -> str:
    """Prevents escape sequences in `text` from reaching the terminal, and preserves offsets."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
