"""Loaded models in a forked child, over many calls, and after their settings change."""

import os
import signal
import subprocess
import sys

import pytest

import keras_bert
from keras_bert import export
from tests import tiny

MEMORY_SCRIPT = """
import resource, sys
import keras_bert
model = keras_bert.export.load(sys.argv[1])
peaks = []
for count in range(1, 301):
    model.infer(["a " * 50] * (count // 50) + ["a " * (count % 50)])
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print((peaks[-1] - peaks[50]) / 1024)
"""


def create_multi_task(directory):
    embedder = keras_bert.load(directory, prompts={"query": "river bank "})
    tagger = keras_bert.Tagger(embedder.tokenizer, embedder.encoder, labels=tiny.LABELS["tag"])
    return keras_bert.MultiTask({"vectors": embedder, "entities": tagger})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("operation", ["infer", "infer_export", "load", "load_export"])
def test_forked_child_gets_an_error(operation, get_task, get_model_directory, get_export_directory):
    directory = get_export_directory("classify")
    model = export.load(directory) if operation == "infer_export" else get_task("classify")
    operations = {
        "load": lambda: keras_bert.load(get_model_directory("classify")),
        "load_export": lambda: export.load(directory),
    }
    if not (process_id := os.fork()):
        message = ""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            operations.get(operation, lambda: model.infer(tiny.TEXTS))()
        except keras_bert.InputError as error:
            message = str(error)
        finally:
            os._exit(0 if "spawn" in message else 1)
    assert os.waitpid(process_id, 0)[1] == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="oneDNN and the unit of `ru_maxrss`")
def test_export_memory_is_flat_over_token_counts(get_model_directory, tmp_path):
    model = create_multi_task(get_model_directory("embed"))
    export.save(model, tmp_path, runtime="onnx")
    command = [sys.executable, "-c", MEMORY_SCRIPT, tmp_path]
    output = subprocess.check_output(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"})
    assert float(output) < 30


def test_multi_task_follows_the_prompt_and_settings_of_a_task(get_model_directory):
    model = create_multi_task(get_model_directory("embed"))
    [prompted] = model.infer(["a film"], task="vectors", prompt_name="query")
    tiny.assert_same(prompted, model.infer(["river bank a film"], task="vectors")[0])
    model.tasks["vectors"].truncate_dim = 4
    assert len(model.infer(["a film"], task="vectors")[0]["embedding"]) == 4
