import gc
import shutil

import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export
from tests import tiny
from tests.serving import helpers


@pytest.fixture(autouse=True)
def _freeze_heap():
    """Keeps existing objects out of the collection that follows each unload, as `serve` does."""
    gc.freeze()


@pytest.fixture(scope="session")
def reranker_directory(tmp_path_factory):
    """A classifier with one output and no activation. Its export is in `export/`."""
    directory = tiny.write_model(
        tmp_path_factory.mktemp("reranker"), "classify", labels=["score"], problem_type="regression"
    )
    export.save(keras_bert.load(directory), directory / "export", runtime="tensorflow")
    return directory


@pytest.fixture(scope="session")
def endpoint(get_export_directory, reranker_directory, tmp_path_factory):
    """Serves `default` (a classifier whose version 1 is `stable`), `embed`, `tag` and `score`."""
    base_paths = {"default": get_export_directory("classify").parent}
    base_paths |= {task: get_export_directory(task).parent for task in ("embed", "tag")}
    base_paths["score"] = reranker_directory / "export"
    config_path = tmp_path_factory.mktemp("config") / "models.config"
    label = 'version_labels { key: "stable" value: 1 }'
    config_path.write_text(helpers.format_model_config(label, **base_paths))
    with helpers.start_server(
        model_config_file=config_path,
        file_system_poll_wait_seconds=0,
        allow_version_labels_for_unavailable_models=True,
        allow_reload_config=True,
        metrics_path="/metrics",
        max_batch_size=32,
        max_request_bytes=1 << 20,
        max_request_texts=100,
        max_text_characters=5000,
    ) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def generic_model_directory(tmp_path_factory):
    """A SavedModel that is not an export, and loads in milliseconds."""
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    def trace(function, dtype, shape):
        spec = tf.TensorSpec(shape, dtype, "x")
        return tf.function(function, autograph=False).get_concrete_function(spec)

    signatures = {
        "serving_default": trace(lambda x: {"y": x * module.scale}, tf.float32, [None]),
        "zeros": trace(lambda x: {"y": tf.fill(x, 0.0)}, tf.int64, [None]),
        "echo": trace(lambda x: {"y_bytes": x, "size": tf.size(x)}, tf.string, [None]),
    }
    directory = tmp_path_factory.mktemp("generic")
    tf.saved_model.save(module, str(directory), signatures)
    return directory


@pytest.fixture
def base_path(generic_model_directory, tmp_path):
    """A directory with version 1 of the generic model, which a test may modify."""
    shutil.copytree(generic_model_directory, tmp_path / "base/1")
    return tmp_path / "base"


@pytest.fixture
def generic_endpoint(base_path, request):
    """Serves `base_path`. Indirect parametrization passes fields of `ServerConfig`."""
    with helpers.start_server(
        model_base_path=base_path, **getattr(request, "param", {})
    ) as endpoint:
        yield endpoint
