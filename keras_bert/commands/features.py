"""keras-bert features --model=MODEL --input_file=FILE --output_file=FILE

Writes each token's hidden states as Google's extract_features.py does: a line of JSON for each
line of text. A pair is written `A ||| B`.
"""

import dataclasses
import itertools
import sys
from collections.abc import Iterator, Sequence

import orjson
from absl import flags

from keras_bert.commands import flag_definitions, input_flags
from keras_bert.data import readers, streams
from keras_bert.data.config import DataConfig
from keras_bert.utils import files
from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError
from keras_bert.utils.progress import track_progress
from keras_bert.workflows.model_config import CheckpointConfig

TAKES_TEXTS = True
_DEFAULT_MAX_LENGTH = 128


@dataclasses.dataclass(frozen=True)
class FeaturesConfig(Config):
    input_file: str | None = define_field(None, "The texts. By default, standard input.")
    output_file: str | None = define_field(None, "By default, standard output.")
    overwrite: bool = define_field(False, "Replace an `output_file` that has other content.")
    layers: Sequence[str] | None = define_field(
        None, "Layer indices: 0 is the first and -1 the last. By default, the last four."
    )
    max_seq_length: int | None = define_field(
        None, f"Truncate each text to this many tokens. By default, {_DEFAULT_MAX_LENGTH}."
    )
    batch_size: int = define_field(32, "The number of texts in a batch.", minimum=1)
    use_one_hot_embeddings: bool = define_field(
        False, "Google's flag. The values are the same either way."
    )


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, FeaturesConfig)
    flag_definitions.define_flags(flag_values, CheckpointConfig)
    input_flags.define_text_flags(flag_values)


def run(options: flags.FlagValues, texts: list[str]) -> None:
    config = flag_definitions.read_config(options, FeaturesConfig)
    lines = _generate_lines(options, config, input_flags.read_data_config(options, texts), texts)
    if config.output_file:
        arguments = {"overwrite": config.overwrite, "input_paths": [config.input_file]}
        with files.open_output_file(
            config.output_file, "wb", content_type="features", **arguments
        ) as file:
            for line in lines:
                file.write(line)
    else:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.flush()


def _generate_lines(
    options: flags.FlagValues, config: FeaturesConfig, data_config: DataConfig, texts: list[str]
) -> Iterator[bytes]:
    from keras_bert import inspection
    from keras_bert.workflows import model_loading

    try:
        layers = [int(index) for index in config.layers] if config.layers else None
    except ValueError:
        raise InputError(f"`layers` must be integers, as in -1,-2; got {config.layers}.") from None
    model_config = flag_definitions.read_config(options, CheckpointConfig)
    task = model_loading.load_backbone(model_config, max_length=config.max_seq_length)
    if config.max_seq_length is None:
        task.max_length = min(task.max_length, _DEFAULT_MAX_LENGTH)
    inputs: Iterator[tuple[str, str | None]] = map(readers.split_pair, texts)
    if not texts:
        path = config.input_file or streams.STANDARD_INPUT
        examples = readers.read_inputs(path, data_config, reads_ids=False)
        inputs = ((example.text, example.pair) for example in examples)
    line_indices, inputs = itertools.count(), iter(track_progress(inputs))
    while batch := list(itertools.islice(inputs, config.batch_size)):
        first_texts, second_texts = zip(*batch, strict=True)
        for features in inspection.extract_features(task, first_texts, second_texts, layers):
            yield orjson.dumps({"linex_index": next(line_indices), "features": features}) + b"\n"
