"""The flags of the task `fill_mask`."""

import dataclasses

from keras_bert.tasks.config import TaskSettings, define_setting


@dataclasses.dataclass(frozen=True)
class MaskFillerSettings(TaskSettings):
    """Overrides the arguments of a `MaskFiller`."""

    top_k: int | None = define_setting("fill_mask", "The number of tokens for each mask.")
