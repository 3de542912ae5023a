"""keras-bert predict --model=MODEL [TEXT ...]

Writes one record for each input, in order. The inputs come from the arguments, --input_file or
standard input. In plain text, write a pair as `A ||| B`, choices as `TEXT ||| A ||| B ||| C`, and
spans as `[[span]]`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from keras_bert.commands import console, flag_definitions, input_flags
from keras_bert.data import streams
from keras_bert.data.config import INPUT_FIELDS, DataConfig
from keras_bert.data.source import DataSource, create_text_source, open_source
from keras_bert.inference import prediction, writers
from keras_bert.inference.model_metadata import Record
from keras_bert.tasks.input_readers import read_model_inputs
from keras_bert.utils import paths
from keras_bert.utils.config_fields import ESSENTIAL_GROUP, Config, define_field
from keras_bert.utils.errors import InputError
from keras_bert.utils.progress import track_progress
from keras_bert.workflows.model_config import InferenceConfig

TAKES_TEXTS = True
_INFER_OPTIONS = ("prompt_name", "truncate_dim")
# The flags of `finetune` that name columns of targets, which `predict` then never reads as inputs.
_TARGET_COLUMN_FIELDS = ("label_column", "negative_column")


@dataclasses.dataclass(frozen=True)
class PredictionConfig(Config):
    """The input and output of `predict`."""

    input_file: str | None = define_field(
        None,
        "A table, a Parquet directory, a CoNLL or SQuAD file, or one text on each line.",
        group=ESSENTIAL_GROUP,
    )
    output_file: str | None = define_field(
        None,
        "A .jsonl or .parquet file, or .npy for vectors. Default: JSON Lines on standard output.",
        group=ESSENTIAL_GROUP,
    )
    overwrite: bool = define_field(False, "Replace an --output_file that predict did not write.")
    candidates: Sequence[str] = define_field(
        (), "fill_mask: rank these comma-separated words or phrases for the one [MASK]."
    )


@dataclasses.dataclass(frozen=True)
class ClientConfig(Config):
    """The server that `predict` calls instead of a local model."""

    server: str | None = define_field(None, "The gRPC endpoint HOST:PORT, instead of --model.")
    model_name: str = define_field("default", "The model's name on the server.")
    timeout: float = define_field(60.0, "The timeout of each request, in seconds.", above=0)
    tls: bool = define_field(False, "Connect over TLS.")
    ca_file: str | None = define_field(None, "The PEM certificates to trust; implies --tls.")


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, InferenceConfig)
    flag_definitions.define_flags(flag_values, PredictionConfig)
    fields = (*INPUT_FIELDS, *_TARGET_COLUMN_FIELDS)
    flag_definitions.define_flags(flag_values, DataConfig, "Input file", include=fields)
    flag_definitions.define_flags(flag_values, ClientConfig, "Server")


def run(options: flags.FlagValues, texts: list[str]) -> None:
    config = flag_definitions.read_config(options, PredictionConfig)
    data_config = _ignore_target_columns(input_flags.read_data_config(options, texts))
    if config.candidates:
        input_flags.refuse_flags(
            options, ("top_k", *_INFER_OPTIONS), "has no use with `candidates`"
        )
    # The file opens first, so that a wrong path is reported without loading the model.
    with _open_inputs(texts, config.input_file, data_config) as source:
        writer = _create_writer(config, source)
        model, infer_options = _open_model(options)
        if writer and writer.suffix == ".npy":
            _check_npy_output(model, data_config)
            source.reads_ids = False
        examples = read_model_inputs(source, model.metadata)
        records = _generate_records(model, source, examples, config.candidates, infer_options)
        if writer is None:
            for record in records if sys.stdout.isatty() else track_progress(records):
                console.emit(writers.convert_record_to_json(record))
        else:
            writer.write_records(track_progress(records), source.id_type)


def _ignore_target_columns(config: DataConfig) -> DataConfig:
    selections = [getattr(config, name) for name in ("ignore_columns", *_TARGET_COLUMN_FIELDS)]
    changes: dict[str, Any] = dict.fromkeys(_TARGET_COLUMN_FIELDS)
    changes["ignore_columns"] = ",".join(filter(None, selections)) or None
    return dataclasses.replace(config, **changes)


def _create_writer(config: PredictionConfig, source: DataSource) -> writers.RecordWriter | None:
    if not config.output_file:
        return None
    if paths.resolve_path(config.output_file).startswith(f"{paths.resolve_path(source.path)}/"):
        raise InputError("`output_file` is inside `input_file`, and would become part of its data.")
    input_paths = [config.input_file, *source.shard_paths]
    return writers.RecordWriter(config.output_file, config.overwrite, input_paths)


def _open_inputs(
    texts: list[str], path: str | None, config: DataConfig
) -> contextlib.AbstractContextManager[DataSource]:
    if texts:
        return contextlib.nullcontext(create_text_source("arguments", texts, config))
    return open_source(path or streams.STANDARD_INPUT, config, config.get_default_format())


def _open_model(options: flags.FlagValues) -> tuple[Any, dict[str, Any]]:
    """Returns the task, export or client in `options`, and the arguments of its `infer`."""
    arguments = flag_definitions.get_specified_flags(options, InferenceConfig)
    # An export and a server take these in each call, and have every other setting fixed.
    infer_options = {name: arguments.pop(name) for name in _INFER_OPTIONS if name in arguments}
    client_config = flag_definitions.read_config(options, ClientConfig)
    if client_config.server is None:
        client_flags = flag_definitions.get_specified_flags(options, ClientConfig)
        input_flags.refuse_flags(options, client_flags, "needs a `server`")
        from keras_bert.workflows import model_loading

        return model_loading.open_model(InferenceConfig(**arguments)), infer_options
    input_flags.refuse_flags(
        options, arguments, "cannot be used with `server`, which has its own model"
    )
    if client_config.ca_file and not client_config.tls:
        input_flags.refuse_flags(options, ["tls"], "cannot be false with `ca_file`")
    return _create_client(client_config), infer_options


def _create_client(config: ClientConfig) -> prediction.Model:
    from keras_bert.serving import Client
    from keras_bert.serving.config import API_KEY_VARIABLE

    return Client(
        str(config.server),
        config.model_name,
        timeout=config.timeout,
        api_key=os.environ.get(API_KEY_VARIABLE),
        tls=config.tls,
        ca_file=config.ca_file,
    )


def _check_npy_output(model: prediction.Model, config: DataConfig) -> None:
    if writers.VECTOR_FIELD not in model.metadata.output_schema:
        raise InputError(f"The task {model.metadata.task} has no vectors for a .npy `output_file`.")
    if config.id_column:
        raise InputError("A .npy `output_file` cannot store `id_column`: write .parquet instead.")


def _generate_records(
    model: Any,
    source: DataSource,
    examples: Iterator[Any],
    candidates: Sequence[str],
    infer_options: dict[str, Any],
) -> Iterator[Record]:
    if not candidates:
        is_interactive = source.path == streams.STANDARD_INPUT and sys.stdin.isatty()
        batch_size = 1 if is_interactive else prediction.MAX_BATCH_SIZE
        results = prediction.stream_predictions(model, examples, batch_size, **infer_options)
    elif hasattr(model, "rank"):
        results = ((example, _rank_candidates(model, example, candidates)) for example in examples)
    else:
        raise InputError("`candidates` needs a fill_mask model, not an export or a server.")
    for example, record in results:
        yield record if source.id_type is None else {"id": example.id, **record}


def _rank_candidates(model: Any, example: Any, candidates: Sequence[str]) -> Record:
    if example.pair is not None:
        raise InputError(f"{example.location}: `candidates` needs a single text, not a pair.")
    return {"masks": [model.rank(example.text, list(candidates))]}
