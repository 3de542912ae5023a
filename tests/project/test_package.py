"""What importing the package loads and defines."""

import json
import subprocess
import sys

import pytest

from keras_bert import commands
from tests import tiny

IMPORT_ALL_MODULES = """
import importlib, json, pkgutil, sys, keras_bert
from absl import flags
for module in pkgutil.walk_packages(keras_bert.__path__, "keras_bert."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(json.dumps({
    "flag_modules": list(flags.FLAGS.flags_by_module_dict()),
    "modules": list(sys.modules),
    "token_ids": keras_bert.Tokenizer(sys.argv[1:]).encode(["Door"]).to_list(),
}))
"""


def run_python(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)


@pytest.fixture(scope="module")
def import_report():
    """The state of a new process after it has imported every module of the package."""
    return json.loads(run_python(IMPORT_ALL_MODULES, *tiny.VOCABULARY[:5], "door"))


def test_help_and_client_do_not_import_tensorflow():
    script = """
import sys, keras_bert.commands, keras_bert.serving
keras_bert.serving.Client
for command in sys.argv[1:]:
    keras_bert.commands.main([command, "--help"])
print("tensorflow" in sys.modules)
"""
    assert run_python(script, *commands.COMMANDS).endswith("False\n")


def test_import_defines_no_global_flag(import_report):
    assert [name for name in import_report["flag_modules"] if "keras_bert" in name] == []


def test_import_loads_no_reference_library(import_report):
    assert not {"torch", "transformers", "tokenizers"} & set(import_report["modules"])


def test_tokenizer_runs_without_parsed_flags(import_report):
    assert import_report["token_ids"] == [[5]]
