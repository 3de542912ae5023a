"""keras-bert attention --model=MODEL --output_file=PAGE.html TEXT

Writes a web page that shows each token's attention weights. A pair is written `A ||| B`.
"""

import dataclasses
import itertools

from absl import flags

from keras_bert.commands import console, flag_definitions, input_flags
from keras_bert.data import readers
from keras_bert.utils import files
from keras_bert.utils.config_fields import Config, define_field
from keras_bert.utils.errors import InputError
from keras_bert.workflows.model_config import CheckpointConfig

TAKES_TEXTS = True


@dataclasses.dataclass(frozen=True)
class AttentionConfig(Config):
    input_file: str | None = define_field(None, "A file that holds the text on one line.")
    output_file: str = define_field("attention.html", "The page to write.")
    overwrite: bool = define_field(False, "Replace an `output_file` that has other content.")


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, AttentionConfig)
    flag_definitions.define_flags(flag_values, CheckpointConfig)
    input_flags.define_text_flags(flag_values)


def run(options: flags.FlagValues, texts: list[str]) -> None:
    from keras_bert.inspection import attention_page
    from keras_bert.workflows import model_loading

    config = flag_definitions.read_config(options, AttentionConfig)
    data_config = input_flags.read_data_config(options, texts)
    content_type = attention_page.CONTENT_TYPE
    files.check_output_file(config.output_file, content_type, config.overwrite, [config.input_file])
    inputs = [readers.split_pair(text) for text in texts]
    if config.input_file:
        examples = readers.read_inputs(config.input_file, data_config, reads_ids=False)
        inputs += itertools.islice(((e.text, e.pair) for e in examples if e.text.strip()), 2)
    if len(inputs) != 1:
        raise InputError("Pass one text, in quotes or in `input_file`. Write a pair as A ||| B.")
    task = model_loading.load_backbone(flag_definitions.read_config(options, CheckpointConfig))
    result = attention_page.attention(task, *inputs[0])
    result.save(config.output_file, config.overwrite)
    console.emit({"output_file": config.output_file, "tokens": len(result.tokens)})
