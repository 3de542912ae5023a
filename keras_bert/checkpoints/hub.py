"""Downloads a model from Hugging Face by name."""

import os
import re

from keras_bert.checkpoints import huggingface, tokenizer_files
from keras_bert.utils.errors import InputError, get_first_line
from keras_bert.utils.paths import gfile

_SETTINGS_PATTERNS = [*huggingface.JSON_FILES, tokenizer_files.VOCABULARY_FILE, "*_*/config.json"]
_WEIGHTS_PATTERNS = [
    huggingface.WEIGHTS_FILE,
    "model-*.safetensors",
    "*_Dense/model.safetensors",
    f"{huggingface.EXIT_HEADS_DIRECTORY}/*",
]
_MAX_TIMEOUT_SECONDS = 3600


def limit_timeouts() -> None:
    """Bounds huggingface-hub's timeouts, which some hosts preset to more than `poll` accepts."""
    from huggingface_hub import constants

    # The library prefers these values, which it reads from the environment, to any argument.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))


def download(name: str, revision: str | None = None, weights: bool = True) -> str:
    """Returns the directory of a model in the local Hugging Face cache.

    Args:
        name: The model's name on Hugging Face.
        revision: A commit, branch or tag. Defaults to the main branch.
        weights: Whether to download the weights as well as the settings and the vocabulary.
    """
    if gfile.exists(name):
        raise InputError(
            f"{name} is not a model: expected a directory with config.json or "
            "bert_model.ckpt.index, a .keras file, or a Hugging Face name."
        )
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):  # Never send a path to another host.
        raise InputError(f"There is no model at {name}.")
    import httpx2
    import huggingface_hub
    from huggingface_hub import errors

    limit_timeouts()
    patterns = _SETTINGS_PATTERNS + (_WEIGHTS_PATTERNS if weights else [])
    try:
        return huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated: request access at https://huggingface.co/{name}, and set HF_TOKEN "
            "to a token of that account."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no `revision` {revision or 'main'}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{name} is neither a directory nor a model on Hugging Face (a private model needs "
            f"HF_TOKEN): {get_first_line(error)}"
        ) from error
    except (httpx2.HTTPError, errors.XetDownloadError, OSError) as error:
        raise InputError(
            f"{name} is not a local directory, and the download of its files from Hugging Face "
            f"failed: {get_first_line(error)}"
        ) from error


def get_commit(directory: str) -> str:
    """Returns the commit of a `directory` that `download` returned."""
    return os.path.basename(directory)
