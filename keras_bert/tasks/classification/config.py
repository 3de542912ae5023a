"""The flags of the task `classify`."""

import dataclasses

from keras_bert.tasks.config import LongTextSettings, define_setting


@dataclasses.dataclass(frozen=True)
class ClassifierSettings(LongTextSettings):
    """Overrides the arguments of a `Classifier`."""

    exit_threshold: float | None = define_setting(
        "classify",
        "With exit heads: the uncertainty below which a text exits. 0 runs all layers.",
        minimum=0,
        maximum=1,
    )
