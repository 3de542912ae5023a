"""The version of each stored format, and the check that readers apply to it."""

from keras_bert.utils.errors import InputError

# The newest version of each format that this release reads and writes.
FORMAT_VERSIONS = {
    "model_directory": 1,
    "keras_file": 3,
    "training_checkpoint": 2,
    "prepared_corpus": 1,
    "export": 1,
    "index": 3,
}


def check_format_version(format_name: str, version: object, location: str) -> None:
    """Refuses an artifact that a later release wrote. Call it before reading any other field.

    Args:
        format_name: A key of `FORMAT_VERSIONS`.
        version: The version that the artifact states.
        location: The artifact's path or name, for the error message.

    Raises:
        InputError: If `version` is not an integer, or is newer than this release supports.
    """
    if not isinstance(version, int):
        raise InputError(f"{location} is damaged: its format version is {version!r}.")
    if version > FORMAT_VERSIONS[format_name]:
        raise InputError(
            f"{location} has format version {version}, and this keras_bert reads up to "
            f"{FORMAT_VERSIONS[format_name]}: upgrade keras_bert."
        )
