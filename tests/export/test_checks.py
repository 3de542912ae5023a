"""The contract checker accepts a valid SavedModel and reports each kind of violation."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tests.export.checks import find_violations

pytestmark = pytest.mark.slow

WEIGHT = np.linspace(1, 2, 16, dtype=np.float32).reshape(1, 16)


def compute_lengths(text):
    return tf.cast(tf.strings.length(text), tf.float32)[:, None]


def write_warmup_requests(
    directory, signature="serving_default", input_name="text", rows=1, records=1
):
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    log.predict_log.request.inputs[input_name].CopyFrom(tf.make_tensor_proto(["warm"] * rows))
    (directory / "assets.extra").mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(directory / "assets.extra/tf_serving_warmup_requests")) as writer:
        for _ in range(records):
            writer.write(log.SerializeToString())


def write_model(directory, postprocess=tf.identity, rows=None, name="serving_default", **tracked):
    """Saves text -> postprocess(length * weight), which is valid with the default arguments."""
    root = tf.Module()
    root.weight = tf.Variable(WEIGHT)
    for attribute, value in tracked.items():
        setattr(root, attribute, value)

    @tf.function(input_signature=[tf.TensorSpec([rows], tf.string)], autograph=False)
    def serve(text):
        return {"vector": postprocess(compute_lengths(text) * root.weight)}

    tf.saved_model.save(root, str(directory), {name: serve})
    write_warmup_requests(directory)


def create_postprocessed_writer(postprocess):
    return lambda directory: write_model(directory, postprocess)


def create_corrupted_writer(corrupt):
    return lambda directory: (write_model(directory), corrupt(directory))


def create_warmup_writer(**changes):
    return create_corrupted_writer(lambda directory: write_warmup_requests(directory, **changes))


def create_patched_writer(old, new, file="saved_model.pb"):
    def replace(directory):
        (directory / file).write_bytes((directory / file).read_bytes().replace(old, new))

    return create_corrupted_writer(replace)


def save_tracking_keras_model(directory):
    """This one runs under tf.saved_model.load, and on no server."""
    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(2)])
    write_model(directory, model, model=model)


compiled = tf.function(lambda x: x + 1, jit_compile=True, autograph=False)

# The writer of each invalid export, and a substring of the expected violation.
INVALID_EXPORTS = {
    "python op": (
        create_postprocessed_writer(lambda x: tf.py_function(abs, [x], x.dtype)),
        "no op EagerPyFunc",
    ),
    "unknown op": (create_patched_writer(b"StringLength", b"StringLonger"), "no op StringLonger"),
    "xla in the graph": (create_postprocessed_writer(compiled), "needs XLA"),
    "xla at run time": (create_postprocessed_writer(compiled), "XLA compilation disabled"),
    "wrong tag": (create_patched_writer(b"\x05serve", b"\x05train"), "no graph is tagged"),
    "no default": (lambda directory: write_model(directory, name="other"), "no serving_default"),
    "ragged": (create_postprocessed_writer(tf.RaggedTensor.from_tensor), "not one dense tensor"),
    "scalar": (create_postprocessed_writer(tf.reduce_sum), "vector has no free batch dimension"),
    "fixed batch": (
        lambda directory: write_model(directory, rows=1),
        "text has no free batch dimension",
    ),
    "bfloat16": (
        create_postprocessed_writer(lambda x: tf.cast(x, tf.bfloat16)),
        "REST can't carry",
    ),
    "flattened": (create_postprocessed_writer(lambda x: tf.reshape(x, [-1])), "one row an input"),
    "leak": (create_postprocessed_writer(lambda x: x - tf.reduce_mean(x)), "depends on its batch"),
    "nan": (create_postprocessed_writer(lambda x: x / x), "holds NaN"),
    "keras root": (save_tracking_keras_model, "Could not find variable"),
    "no variables": (
        create_corrupted_writer(lambda f: shutil.rmtree(f / "variables")),
        "not a valid checkpoint",
    ),
    "two variables": (
        lambda directory: write_model(directory, copy=tf.Variable(WEIGHT)),
        "stored 2 times",
    ),
    "variable and constant": (create_postprocessed_writer(lambda x: x + WEIGHT), "stored 2 times"),
    "no warm-up": (
        create_corrupted_writer(lambda f: shutil.rmtree(f / "assets.extra")),
        "No such file",
    ),
    "corrupt warm-up": (
        create_patched_writer(b"warm", b"cold", "assets.extra/tf_serving_warmup_requests"),
        "corrupted record",
    ),
    "warm-up signature": (create_warmup_writer(signature="gone"), "gone, which is no signature"),
    "warm-up input": (create_warmup_writer(input_name="words"), "inputs ['words'] are not"),
    "warm-up rows": (create_warmup_writer(rows=33), "more than 32 rows"),
    "warm-up records": (create_warmup_writer(records=1001), "1001 warm-up records"),
}


@pytest.fixture(scope="module")
def violations(tmp_path_factory):
    writers = {"valid": write_model} | {name: write for name, (write, _) in INVALID_EXPORTS.items()}
    directories = [tmp_path_factory.mktemp("export") for _ in writers]
    for directory, write in zip(directories, writers.values(), strict=True):
        write(directory)
    return dict(zip(writers, find_violations(directories), strict=True))


def test_contract_accepts_valid_export(violations):
    assert violations["valid"] == []


@pytest.mark.parametrize("name", INVALID_EXPORTS)
def test_contract_reports_invalid_export(violations, name):
    _, expected = INVALID_EXPORTS[name]
    assert expected in "\n".join(violations[name])
