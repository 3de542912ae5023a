"""Each flag of the commands that read inputs changes the outcome, or is refused by name."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
from absl import flags

from keras_bert import InputError, serving
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.workflows import model_loading
from tests import tiny
from tests.data.samples import FIELD_PROBES

TABLE = 'text,extra\n"Ada lived in Zürich bzw. Bern. Ada lived.",a\n'
FILES = {
    "table.csv": TABLE,
    "invalid.csv": f"{TABLE}b,c,d\n",
    "other.txt": "blue door\n",
    "existing.jsonl": "a user's file",
    "cased.txt": "\n".join([*tiny.VOCABULARY, "Ada"]),
}
SERVER = {"server": "localhost:1", "model": None}
EXISTING_OUTPUT = {"output_file": "existing.jsonl"}
# For each flag, a value that must change the outcome, and the other flags that it needs.
COMMON_CASES = {
    **{name: (value, {}) for name, value in FIELD_PROBES.items()},
    "skip_invalid": (True, {"input_file": "invalid.csv"}),
    "input_file": ("other.txt", {}),
    "output_file": ("other.jsonl", {}),
    "overwrite": (True, EXISTING_OUTPUT),
    "model": ("./absent", {}),
    "init_checkpoint": ("./absent", {"model": None}),
    "revision": ("v1", {}),
    "bert_config_file": ("absent.json", {}),
    "vocab_file": ("absent.txt", {}),
    "do_lower_case": (False, {}),
    "max_seq_length": (16, {}),
}
MODEL_SETTINGS = {
    "task": "tag", "long_text": "windows", "pooling": "cls", "prompt_name": "query",
    "truncate_dim": 1, "normalize": True, "exit_threshold": 0.5, "top_k": 2, "doc_stride": 2,
    "max_query_length": 2, "max_answer_length": 2, "null_score_diff_threshold": 1.0,
    "precision": "int8", "runtime": "onnx",
}  # fmt: skip
CLIENT_SETTINGS = {"model_name": "other", "timeout": 1.0, "tls": True, "ca_file": "ca.pem"}
CASES = {
    "predict": {
        **{name: (value, {}) for name, value in MODEL_SETTINGS.items()},
        **{name: (value, SERVER) for name, value in CLIENT_SETTINGS.items()},
        "server": ("localhost:1", {"model": None}),
        "candidates": ("a,b", {}),
        "label_column": ("text", {}),
        "negative_column": ("text", {}),
    },
    "features": {"layers": ("0", {}), "batch_size": (0, {})},
    "attention": {},
    "prepare": {"output_dir": ("other", {}), "language": ("de", {}), "runner": ("direct", {})},
    "vocab": {"vocab_size": (32, {})},
}
# Google's scripts pass this flag, which selects between two ways to compute the same values.
EQUIVALENT_FLAGS = {"use_one_hot_embeddings"}
DEFAULT_FLAGS = {
    "prepare": {"output_dir": "output"},
    "vocab": {"output_file": "vocab.txt", "model": None},
}


class RecordingModel:
    """Stands for a model or a client, and returns the arguments that reached it as its records."""

    metadata = ModelMetadata("embed", {"serving_default": ["text"]}, {}, [], 8, {})

    def __init__(self, *args, **kwargs):
        self.arguments = repr((args, kwargs))

    def infer(self, texts, **kwargs):
        return [{"text": text, "arguments": self.arguments, **kwargs} for text in texts]


def list_flags(command):
    flag_values = flags.FlagValues()
    importlib.import_module(f"keras_bert.commands.{command}").define_flags(flag_values)
    return sorted(set(flag_values) - EQUIVALENT_FLAGS)


@pytest.fixture
def get_outcome(run, get_model_directory, tmp_path, monkeypatch):
    """Runs a command in a new directory, and returns its error, or its records and files."""
    monkeypatch.setattr(model_loading, "open_model", RecordingModel)
    monkeypatch.setattr(serving, "Client", RecordingModel)
    monkeypatch.setitem(sys.modules, "apache_beam", None)

    def run_command(command, *texts, **flag_values):
        shutil.rmtree(directory := tmp_path / "run", ignore_errors=True)
        directory.mkdir()
        monkeypatch.chdir(directory)
        for name, text in FILES.items():
            Path(name).write_text(text)
        defaults = {"model": get_model_directory("embed"), "input_file": "table.csv"}
        flag_values = defaults | DEFAULT_FLAGS.get(command, {}) | flag_values
        try:
            records = run(
                command, *texts, **{k: v for k, v in flag_values.items() if v is not None}
            )
        except InputError as error:
            return str(error)
        finally:
            monkeypatch.chdir(tmp_path)
        return records, {path: path.read_bytes() for path in directory.rglob("*.*")}

    return run_command


@pytest.mark.parametrize("command", CASES)
def test_every_flag_changes_outcome(command, get_outcome):
    cases = COMMON_CASES | CASES[command]
    assert set(list_flags(command)) - cases.keys() == set(), "add a case for each new flag"
    default_outcome = get_outcome(command)
    assert not isinstance(default_outcome, str)
    ignored_flags = []
    for name in list_flags(command):
        value, context = cases[name]
        outcome = get_outcome(command, **context) if context else default_outcome
        if get_outcome(command, **context | {name: value}) == outcome:
            ignored_flags.append(name)
    assert ignored_flags == []


ARGUMENT_TEXT = {"input_file": None}
VOCABULARY = {"model": None, "vocab_file": "cased.txt"}


@pytest.mark.parametrize(
    ("arguments", "context", "name", "value"),
    [
        *((["predict"], {}, name, value) for name, value in CLIENT_SETTINGS.items()),
        (["predict"], SERVER | {"ca_file": "ca.pem"}, "tls", False),
        (["predict"], {"candidates": "a,b"}, "top_k", 2),
        (["predict"], {"candidates": "a,b"}, "truncate_dim", 2),
        (["predict"], {}, "overwrite", True),
        (["predict"], {}, "sheet", "0"),
        (["predict"], {}, "labels", "a,b"),
        (["predict"], {}, "span_columns", "extra"),
        (["predict", "a"], ARGUMENT_TEXT, "input_format", "csv"),
        (["features"], {}, "overwrite", True),
        (["features", "a"], ARGUMENT_TEXT, "encoding", "cp1252"),
        (["attention", "a"], ARGUMENT_TEXT, "encoding", "cp1252"),
        (["vocab"], {}, "language", "de"),
        (["vocab"], {}, "revision", "v1"),
        (["vocab"], {"input_file": "other.txt"}, "text_column", "body"),
        (["prepare"], VOCABULARY, "bert_config_file", "config.json"),
        (["prepare"], {}, "sheet", "0"),
    ],
)
def test_flag_without_effect_is_refused(arguments, context, name, value, get_outcome):
    outcome = get_outcome(*arguments, **context | {name: value})
    assert isinstance(outcome, str)
    assert name in outcome
