"""The flags of the task `embed`."""

import dataclasses
from typing import ClassVar

from keras_bert.tasks.config import LongTextSettings, TaskSettings, define_setting


@dataclasses.dataclass(frozen=True)
class EmbedderSettings(LongTextSettings):
    """Overrides the arguments of an `Embedder`."""

    argument_names: ClassVar = TaskSettings.argument_names | {"prompt_name": "default_prompt_name"}

    pooling: str | None = define_setting(
        "embed",
        "mean, cls, max, mean_sqrt_len_tokens, weightedmean or lasttoken, or several joined by +.",
    )
    prompt_name: str | None = define_setting("embed", "The model's prompt to prepend to each text.")
    truncate_dim: int | None = define_setting(
        "embed", "The number of leading dimensions to return.", minimum=1
    )
    normalize: bool | None = define_setting("embed", "Scale each vector to length 1.")
