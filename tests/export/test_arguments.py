"""Each argument of `export`, `load` and `infer` takes effect, or is refused by name."""

import dataclasses
import resource

import pytest

from keras_bert import InputError, export
from keras_bert.runtimes import registry
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig
from tests import tiny

# For each task setting, a value that no tiny model has.
SETTINGS = {
    "max_seq_length": 16,
    "long_text": "windows",
    "pooling": "max",
    "prompt_name": "query",
    "truncate_dim": 4,
    "normalize": True,
    "exit_threshold": 0.5,
    "top_k": 2,
    "doc_stride": 7,
    "max_query_length": 7,
    "max_answer_length": 7,
    "null_score_diff_threshold": 1.0,
}
MODEL_FLAGS = {
    "revision": "main",
    "bert_config_file": "config.json",
    "vocab_file": "vocab.txt",
    "do_lower_case": False,
    "task": "tag",
    "precision": "int8",
    "runtime": "session",
}


def test_every_inference_flag_has_a_value():
    assert {f.name for f in dataclasses.fields(InferenceConfig)} == {
        "model",
        *SETTINGS,
        *MODEL_FLAGS,
    }


@pytest.mark.parametrize("task", tiny.CLASSES)
def test_setting_reaches_the_metadata_or_is_refused(task, get_model_directory, get_task):
    for name, value in SETTINGS.items():
        config = InferenceConfig(model=str(get_model_directory(task)), task=task, **{name: value})
        try:
            is_accounted_for = model_loading.load_task(config).metadata != get_task(task).metadata
        except InputError as error:
            is_accounted_for = f"`{name}`" in str(error)
        assert is_accounted_for, name


@pytest.mark.parametrize(("name", "value"), (SETTINGS | MODEL_FLAGS).items())
def test_flag_is_refused_for_an_export(name, value, get_export_directory):
    config = InferenceConfig(model=str(get_export_directory("classify")), **{name: value})
    with pytest.raises(InputError, match=f"`{name}`"):
        model_loading.open_model(config)


@pytest.mark.parametrize("task", tiny.CLASSES)
def test_infer_refuses_arguments_of_other_tasks(task, get_task):
    arguments = {"task": "other", "batch_size": [1] * len(tiny.TEXTS)}
    if task != "embed":
        arguments |= {"prompt_name": "query", "truncate_dim": 4}
    for name, value in arguments.items():
        with pytest.raises(InputError, match=name):
            get_task(task).metadata.infer(None, *tiny.get_inputs(task), **{name: value})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"text_column": "body"}, "--text_column describes --input_file"),
        ({"id_column": "id"}, "id_column"),
        ({"choice_columns": "a,b"}, "choice_columns"),
        ({"precision": "int8", "runtime": "tensorflow"}, "does not compute in int8"),
        ({"output_dir": "unknown://bucket/model"}, "no file system for unknown://"),
    ],
)
def test_export_refuses_flags(flags, message, get_model_directory, run, tmp_path):
    with pytest.raises(InputError, match=message):
        run("export", model=get_model_directory("embed"), **{"output_dir": tmp_path} | flags)


def test_export_refuses_an_export(get_export_directory, run, tmp_path):
    with pytest.raises(InputError, match="already an export"):
        run("export", model=get_export_directory("classify"), output_dir=tmp_path)


def test_open_model_refuses_int8_in_a_float32_runtime(get_model_directory):
    model = str(get_model_directory("embed"))
    with pytest.raises(InputError, match="does not compute in int8"):
        model_loading.open_model(InferenceConfig(model, precision="int8", runtime="tensorflow"))


def test_save_refuses_an_unavailable_runtime(get_task, tmp_path, monkeypatch):
    monkeypatch.setattr(registry.RUNTIMES["onnx"], "is_supported", lambda: False)
    with pytest.raises(InputError, match="`runtime` onnx is unavailable"):
        export.save(get_task("embed"), tmp_path, runtime="onnx")


def test_export_reports_a_full_disk_in_one_line(get_model_directory, run, tmp_path):
    model, limits = get_model_directory("embed"), resource.getrlimit(resource.RLIMIT_FSIZE)
    # A write beyond this limit fails as one to a full disk does, with EFBIG for ENOSPC.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"^keras-bert export: .*File too large"):
            run("export", model=model, output_dir=tmp_path, runtime="tensorflow")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
