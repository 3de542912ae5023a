"""The early-exit threshold, as tasks, exports and the server name and validate it."""

from keras_bert.utils.errors import InputError

# The name of the setting, and of the SavedModel variable that a loader can override.
EXIT_THRESHOLD = "exit_threshold"


def validate_exit_threshold(threshold: float, has_exit_heads: bool) -> float:
    """Returns `threshold` as a float, or raises `InputError` if the model cannot use it."""
    if not has_exit_heads:
        raise InputError(
            "`exit_threshold` requires a model from `keras-bert finetune --early_exit`."
        )
    if not 0 <= threshold <= 1:
        raise InputError(f"`exit_threshold` must be between 0 and 1; received {threshold}.")
    return float(threshold)
