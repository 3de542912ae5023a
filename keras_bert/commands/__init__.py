"""`keras-bert COMMAND --flag=value`. A command is a module with `define_flags` and `run`."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

import keras_bert
from keras_bert.commands import console
from keras_bert.utils.errors import InputError

COMMANDS = {
    "predict": "Answer texts with a model, an export or a server",
    "export": "Write a SavedModel that takes raw text",
    "serve": "Answer over gRPC and REST, as TF Serving does",
    "finetune": "Train a model for a task on your own file",
    "evaluate": "Score a model on a labelled file",
    "compress": "Make a trained model smaller and faster",
    "vocab": "Learn a WordPiece vocabulary, or extend one",
    "prepare": "Tokenize a corpus into records for pretraining",
    "pretrain": "Train BERT on raw text, from scratch or from a checkpoint",
    "index": "Make a corpus searchable",
    "search": "Find the passages that answer queries",
    "features": "Write each token's hidden states",
    "attention": "Draw what each token attends to, as a web page",
}
_HELP_FLAGS = {"--help", "-h"}
# TensorFlow's errors for a file that is missing or unreadable, and for a full disk or memory.
_ENVIRONMENT_ERROR_NAMES = (
    "NotFoundError",
    "PermissionDeniedError",
    "FailedPreconditionError",
    "ResourceExhaustedError",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command.

    Args:
        argv: The command's name and its arguments. By default, those of this process.

    Returns:
        The exit status.
    """
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if "--version" in (name, *_get_flag_arguments(arguments)):
        print(f"keras-bert {keras_bert.__version__}")
        return 0
    if name in (*_HELP_FLAGS, "help"):
        lines = "".join(f"  {command:<11}{summary}\n" for command, summary in COMMANDS.items())
        print(f"Usage: keras-bert COMMAND [--flag=value ...]\n\n{lines}")
        print("For a command's flags: keras-bert COMMAND --help")
        return 0
    options = flags.FlagValues()
    options.set_gnu_getopt()
    messages: Any = console.MessageStream(sys.stderr)
    try:
        with contextlib.redirect_stderr(messages):
            _run_command(name, arguments, options)
    except BrokenPipeError:  # The reader of the results, such as `head`, has closed the pipe.
        console.discard_output(sys.stdout)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _is_user_error(error):
            raise
        message = " ".join(getattr(error, "message", str(error)).splitlines())
        message = console.replace_parameters_with_flags(message, options)
        print(f"keras-bert {name}: {message}", file=messages)
        return 1
    return 0


def _run_command(name: str, arguments: list[str], options: flags.FlagValues) -> None:
    if name not in COMMANDS:
        raise InputError(f"There is no such command: choose from {', '.join(COMMANDS)}.")
    command = importlib.import_module(f"{__name__}.{name}")
    command.define_flags(options)
    if _HELP_FLAGS.intersection(_get_flag_arguments(arguments)):
        print(console.format_help(command.__doc__ or "", options))
        return
    forwards_flags = getattr(command, "PASSES_FLAGS_ON", False)
    try:
        _, *positional = options([name, *arguments], known_only=forwards_flags)
    except flags.Error as error:
        raise InputError(f"{error} (see keras-bert {name} --help)") from None
    if positional and not (forwards_flags or getattr(command, "TAKES_TEXTS", False)):
        raise InputError(f"{positional[0]!r} is not a flag: write --flag=value.")
    console.start_logging(options)
    if not getattr(options, "server", None):  # A client needs no TensorFlow.
        console.import_tensorflow_quietly()
    command.run(options, positional)


def _get_flag_arguments(arguments: list[str]) -> list[str]:
    """Returns the `arguments` before `--`, after which everything is positional."""
    return arguments[: [*arguments, "--"].index("--")]


def _is_user_error(error: Exception) -> bool:
    """Returns whether `error` is caused by the input or the environment, and not by a bug."""
    is_environment_error = type(error).__name__ in _ENVIRONMENT_ERROR_NAMES
    is_unknown_scheme = type(error).__name__ == "UnimplementedError" and "scheme" in str(error)
    return is_environment_error or is_unknown_scheme or isinstance(error, InputError | OSError)
