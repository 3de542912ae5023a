"""A command's output: JSON results on standard output, and its own messages on standard error."""

from __future__ import annotations

import gc
import importlib
import json
import logging
import os
import re
import sys
import textwrap
from typing import TYPE_CHECKING, Any, TextIO

from keras_bert.utils.config_fields import ESSENTIAL_GROUP

if TYPE_CHECKING:
    from absl import flags


def emit(result: Any) -> None:
    """Writes `result` to standard output as one line of UTF-8 JSON."""
    sys.stdout.buffer.write(json.dumps(result, ensure_ascii=False).encode() + b"\n")
    sys.stdout.flush()


class MessageStream:
    """Wraps the text `stream`, and discards what is written to it once its reader has exited.

    A command's work must not depend on anyone reading its messages.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Writes and flushes `text`, and returns its length."""
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            discard_output(self._stream)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def discard_output(stream: TextIO) -> None:
    """Redirects the file descriptor of `stream` to the null device."""
    with open(os.devnull, "w") as null_file:
        os.dup2(null_file.fileno(), stream.fileno())


def format_help(summary: str, options: flags.FlagValues) -> str:
    """Returns `summary` and the flags under their group headings, the essential group first."""
    lines = [summary.strip()]
    groups = options.flags_by_module_dict()
    for heading in sorted(groups, key=lambda heading: heading != ESSENTIAL_GROUP):
        lines += ["", f"{heading}:"]
        for flag in groups[heading]:
            default = "" if flag.default in (None, "", [], ()) else f" (default: {flag.default})"
            lines += [
                f"  --[no]{flag.name}" if flag.boolean else f"  --{flag.name}",
                textwrap.indent(textwrap.fill(flag.help + default, 90), " " * 6),
            ]
    return replace_parameters_with_flags("\n".join(lines), options)


def replace_parameters_with_flags(message: str, options: flags.FlagValues) -> str:
    """Rewrites each `name` or `name=value` in backticks as a flag, if `options` has that flag."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in options:
            return match[0]
        if value == "False":
            return f"--no{name}"
        return f"--{name}" if value in (None, "True") else f"--{name}={value.strip('"')}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", format_flag, message)


class _FlagNameFormatter(logging.Formatter):
    def __init__(self, options: flags.FlagValues) -> None:
        super().__init__()
        self._options = options

    def formatMessage(self, record: logging.LogRecord) -> str:
        return replace_parameters_with_flags(record.message, self._options)


def start_logging(options: flags.FlagValues) -> None:
    """Logs our messages with the flags of `options`, and others' errors, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_FlagNameFormatter(options))
    # Some libraries set the level of their own loggers, which overrides the root logger's.
    handler.addFilter(
        lambda record: record.name.startswith("keras_bert") or record.levelno >= logging.ERROR
    )
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("keras_bert").setLevel(logging.INFO)


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow without its start-up messages, unless `TF_CPP_MIN_LOG_LEVEL` is 0."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Its shared libraries write to file descriptor 2 as they load, before they read any setting.
    original_descriptor = os.dup(2)
    gc.disable()  # Collections during the import take a second, and find no garbage.
    try:
        with open(os.devnull, "w") as null_file:
            os.dup2(null_file.fileno(), 2)
        tf = importlib.import_module("tensorflow")
        tf.config.list_physical_devices()
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)
    tf.get_logger().setLevel(logging.ERROR)
