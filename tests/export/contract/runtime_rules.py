"""Rules that run an export. Each yields the violations that it finds."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tests.export.contract.static_rules import EXAMPLE_METHODS

MAX_WARMUP_RECORDS = 1000
# Warm-up goes through the batcher, and a record above its max_batch_size fails the load.
MAX_WARMUP_ROWS = 32
MAX_TOKENS = 12
# One failing row fails its whole batch, other users' requests included, so some are edge cases.
TEXTS = [
    b"blue door",
    b"",
    b"the old [MASK] by the river was closed for the winter. " * 60,
    "Émile paid €5 for a [MASK] in 北京".encode(),
    b"broken \xff\xfe bytes \xe2\x82",
    b" \t\n",
]


def create_example(text):
    feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[text]))
    return tf.train.Example(features=tf.train.Features(feature={"text": feature}))


def create_sample_inputs(session, signatures, signature):
    """Returns a batch for `signature`: texts, tf.Examples, token ids, or zeros for features."""
    if signature.method_name in EXAMPLE_METHODS:
        return {
            "inputs": np.array([create_example(text).SerializeToString() for text in TEXTS], object)
        }
    texts = np.array(TEXTS, object)
    if "input_word_ids" in signature.inputs:
        # Ids of real text: on arbitrary ones, ALBERT magnifies rounding a hundredfold.
        tokens = session.run(signatures["tokenize"], {"text": texts})
        ids = tokens["token_ids"][:, :MAX_TOKENS].astype(np.int32)
        mask = (np.arange(ids.shape[1]) < tokens["count"][:, None]).astype(np.int32)
        return {"input_word_ids": ids * mask, "input_mask": mask, "input_type_ids": 0 * mask}
    inputs = {}
    for shift, (name, info) in enumerate(sorted(signature.inputs.items())):
        row_shape = [2 if dim.size < 0 else dim.size for dim in info.tensor_shape.dim[1:]]
        values = np.zeros(len(texts), tf.as_dtype(info.dtype).as_numpy_dtype)
        if info.dtype == tf.string:
            values = np.roll(texts, shift)
        inputs[name] = values.repeat(np.prod(row_shape, dtype=int)).reshape(-1, *row_shape)
        if info.dtype == tf.string and row_shape:
            # Equal choices would tie, and rounding would then decide which one is selected.
            inputs[name][:, 1:] = b"the " + inputs[name][:, 1:]
    return inputs


def are_close(first, second, tolerance):
    if first.shape != second.shape:
        return False
    if first.dtype.kind == "f":
        return np.allclose(first, second, rtol=tolerance, atol=tolerance)
    return np.array_equal(first, second)


def is_json_compatible(output):
    if output.dtype == object:
        return all(string.decode(errors="ignore").encode() == string for string in output.flat)
    return np.isfinite(output).all()


def check_batching(session, signature, inputs, tolerance):
    """The server joins requests along the first axis and cuts the outputs along it."""
    rows = len(next(iter(inputs.values())))

    def run(start, stop):
        return session.run(signature, {name: array[start:stop] for name, array in inputs.items()})

    batch_outputs, empty_outputs = run(0, rows), run(0, 0)
    single_row_outputs = [run(row, row + 1) for row in range(rows)]
    for name, output in batch_outputs.items():
        if output.shape[:1] != (rows,) or empty_outputs[name].shape[:1] != (0,):
            yield f"{name} doesn't have one row an input"
            continue
        if not is_json_compatible(output):
            yield f"{name} holds NaN, infinity or invalid UTF-8"
        for row, outputs in enumerate(single_row_outputs):
            # Longer neighbours may widen an output, so the row is cut to its own width.
            batched = output[row : row + 1][tuple(map(slice, outputs[name].shape))]
            if not are_close(outputs[name], batched, tolerance):
                yield f"{name} of row {row} depends on its batch"


def check_tf1_loader(python_session, c_session, signature, inputs, tolerance):
    expected = c_session.run(signature, inputs)
    for name, output in python_session.run(signature, inputs).items():
        if not are_close(np.asarray(output), expected[name], tolerance):
            yield f"the two loaders disagree on {name}"


def read_warmup_requests(directory):
    """The export's warm-up requests. All are Predict calls."""
    path = Path(directory, "assets.extra/tf_serving_warmup_requests")
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    return [prediction_log_pb2.PredictionLog.FromString(r).predict_log.request for r in records]


def check_warmup(session, signatures, directory):
    requests = read_warmup_requests(directory)
    if not 1 <= len(requests) <= MAX_WARMUP_RECORDS:
        yield f"there are {len(requests)} warm-up records"
    for request in requests[:MAX_WARMUP_RECORDS]:
        name = request.model_spec.signature_name or "serving_default"
        if name not in signatures:
            yield f"warm-up calls {name}, which is no signature"
            continue
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        if any(len(array) > MAX_WARMUP_ROWS for array in inputs.values()):
            yield f"a warm-up request has more than {MAX_WARMUP_ROWS} rows"
        session.run(signatures[name], inputs)
