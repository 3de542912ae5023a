"""The flags that name the input and output of `predict`, `features` and `attention`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from absl import flags

from keras_bert.commands import flag_definitions
from keras_bert.data import field_support
from keras_bert.data.config import CORPUS_FIELDS, DataConfig
from keras_bert.utils.errors import InputError


def define_text_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags that describe a file of texts or pairs in `flag_values`."""
    fields = (*CORPUS_FIELDS, "text_pair_column")
    flag_definitions.define_flags(flag_values, DataConfig, "Data", include=fields)


def read_data_config(options: flags.FlagValues, texts: Sequence[str]) -> DataConfig:
    """Returns the description of the input file, which `texts` from the arguments rule out."""
    config = flag_definitions.read_config(options, DataConfig)
    if texts:
        if options.input_file:
            raise InputError("Pass texts as arguments or in `input_file`, not both.")
        field_support.check_no_file_fields(config)
    if options.overwrite and not options.output_file:
        raise InputError("`overwrite` needs an `output_file`.")
    return config


def refuse_flags(options: flags.FlagValues, names: Collection[str], reason: str) -> None:
    """Raises `InputError` with `reason` if `options` specifies one of the flags `names`."""
    for name in names:
        if options[name].present:
            raise InputError(f"`{name}` {reason}.")
