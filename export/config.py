"""The arguments of the `export` command. This module does not import TensorFlow."""

import dataclasses

from keras_bert.utils.config_fields import REQUIRED, Config, define_field


@dataclasses.dataclass(frozen=True)
class ExportConfig(Config):
    """Where an export is written, and the texts on which it is compared with its model."""

    output_dir: str = define_field(REQUIRED, "The directory of versions.")
    input_file: str | None = define_field(
        None, "Text like your traffic, on which the export is compared with the model."
    )
