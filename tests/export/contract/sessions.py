"""Two ways to run a SavedModel's graph by tensor name, as the server does.

`tf.saved_model.load` is not among them: it runs exports that the server can't.
"""

import contextlib
import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2

TAG = "serve"
TSTRING_BYTES = 24  # sizeof(TF_TString)

_library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p)]


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def call_c_api(name, *arguments, returns=c_void_p):
    """Calls a function of the C API. A pointer comes back wrapped, ready to be passed on."""
    function = getattr(_library, name)
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def call_with_status(name, *arguments):
    """Calls a function whose last argument is a status, and raises what that reports."""
    status = call_c_api("TF_NewStatus")
    result = call_c_api(name, *arguments, status)
    if call_c_api("TF_GetCode", status, returns=c_int):
        raise RuntimeError(
            call_c_api("TF_Message", status, returns=c_char_p).decode(errors="replace")
        )
    return result


def list_registered_ops():
    buffer = call_c_api("TF_GetAllOpList", returns=ctypes.POINTER(Buffer)).contents
    op_list = op_def_pb2.OpList.FromString(ctypes.string_at(buffer.data, buffer.length))
    return {op.name for op in op_list.op}


def disable_xla():
    """Calls tensorflow::DisableXlaCompilation(), as the server does under its default flags."""
    call_c_api("_ZN10tensorflow21DisableXlaCompilationEv")


def convert_to_c_tensor(array):
    proto = tf.make_tensor_proto(array, dtype=tf.as_dtype(array.dtype)).SerializeToString()
    buffer = call_c_api("TF_NewBufferFromString", proto, c_size_t(len(proto)))
    tensor = call_c_api("TF_AllocateTensor", tf.float32.as_datatype_enum, None, 0, c_size_t(4))
    call_with_status("TF_TensorFromProto", buffer, tensor)  # Replaces type, shape and content.
    return tensor


def convert_from_c_tensor(tensor):
    dtype = tf.as_dtype(call_c_api("TF_TensorType", tensor, returns=c_int))
    rank = call_c_api("TF_NumDims", tensor, returns=c_int)
    shape = [call_c_api("TF_Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
    start = call_c_api("TF_TensorData", tensor).value or 0
    size = call_c_api("TF_TensorByteSize", tensor, returns=c_size_t)
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(start, size), dtype.as_numpy_dtype).reshape(shape)
    addresses = range(start, start + TSTRING_BYTES * int(np.prod(shape)), TSTRING_BYTES)
    strings = [
        ctypes.string_at(
            call_c_api("TF_StringGetDataPointer", string),
            call_c_api("TF_StringGetSize", string, returns=c_size_t),
        )
        for string in map(c_void_p, addresses)
    ]
    return np.array(strings, dtype=object).reshape(shape)


def create_c_array(element_type, elements):
    return (element_type * len(elements))(*elements)


class CSession(contextlib.AbstractContextManager):
    """The C++ loader, which is the server's own. Small buffers are left to the process's end."""

    def __init__(self, directory):
        self._graph = call_c_api("TF_NewGraph")
        options, tags = call_c_api("TF_NewSessionOptions"), create_c_array(c_char_p, [TAG.encode()])
        self._session = call_with_status(
            "TF_LoadSessionFromSavedModel",
            *(options, None, directory.encode(), tags, len(tags), self._graph, None),
        )

    def __exit__(self, *error):
        call_with_status("TF_DeleteSession", self._session)

    def _get_output(self, tensor_info):
        name, _, index = tensor_info.name.partition(":")
        operation = call_c_api("TF_GraphOperationByName", self._graph, name.encode())
        if not operation:
            raise RuntimeError(f"the graph has no tensor named {tensor_info.name!r}")
        return Output(operation, int(index))

    def run(self, signature, inputs):
        if set(inputs) != set(signature.inputs):
            raise RuntimeError(f"inputs {sorted(inputs)} are not {sorted(signature.inputs)}")
        feeds = create_c_array(
            Output, [self._get_output(signature.inputs[name]) for name in inputs]
        )
        values = create_c_array(c_void_p, [convert_to_c_tensor(array) for array in inputs.values()])
        names = list(signature.outputs)
        fetches = create_c_array(
            Output, [self._get_output(signature.outputs[name]) for name in names]
        )
        results = create_c_array(c_void_p, [None] * len(names))
        call_with_status(
            "TF_SessionRun",
            *(self._session, None),
            *(feeds, values, len(feeds)),
            *(fetches, results, len(fetches)),
            *(None, 0, None),  # No target ops and no run metadata.
        )
        return {name: convert_from_c_tensor(c_void_p(results[i])) for i, name in enumerate(names)}


class PythonSession(contextlib.AbstractContextManager):
    """TensorFlow 1's loader, which `saved_model_cli` uses."""

    def __init__(self, directory):
        with tf.Graph().as_default():
            self._session = tf.compat.v1.Session()
            tf.compat.v1.saved_model.load(self._session, [TAG], directory)

    def __exit__(self, *error):
        self._session.close()

    def run(self, signature, inputs):
        feeds = {signature.inputs[name].name: array for name, array in inputs.items()}
        fetches = {name: info.name for name, info in signature.outputs.items()}
        return self._session.run(fetches, feeds)
