"""Runs commands in TensorFlow's TPU build, and checks their steps against its kernel registry.

`python tpu_build_check.py COMMANDS` takes a JSON list of argument lists. It prints a JSON report.
"""

import json
import sys

import tensorflow as tf
from tensorflow.python.framework import kernels

from keras_bert import commands
from keras_bert.training.evaluation_step import EvaluationStep
from keras_bert.training.train_step import TrainStep


def has_tpu_kernel(node):
    def satisfies(constraint):
        attribute = node.attr[constraint.name]
        dtypes = [attribute.type] if attribute.HasField("type") else attribute.list.type
        return set(dtypes) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type == "XLA_TPU_JIT" and all(map(satisfies, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def list_nodes(function):
    """Returns the ops of a concrete function and of the functions that it calls."""
    graph_def = function.graph.as_graph_def()
    nodes = [*graph_def.node, *(n for f in graph_def.library.function for n in f.node_def)]
    return [node for node in nodes if node.op != "Placeholder"]


def main(argument_lists):
    functions = set()
    get_train_function, evaluate = TrainStep.get_concrete_function, EvaluationStep.__call__

    def record_train_step(self, *args):
        functions.add(function := get_train_function(self, *args))
        return function

    def record_evaluation_step(self, batches):
        shards = {name: array[0, :, 0] for name, array in batches.arrays.items()}
        functions.add(self._step_fn.get_concrete_function(shards))
        return evaluate(self, batches)

    TrainStep.get_concrete_function = record_train_step
    EvaluationStep.__call__ = record_evaluation_step
    statuses = [commands.main(arguments) for arguments in argument_lists]
    nodes = [node for function in functions for node in list_nodes(function)]
    lower_fn = tf.function(tf.strings.lower).get_concrete_function(tf.TensorSpec([], tf.string))
    report = {
        "version": tf.__version__,
        "statuses": statuses,
        "step_count": len(functions),
        "unsupported_ops": sorted({node.op for node in nodes if not has_tpu_kernel(node)}),
        "accepts_string_op": all(map(has_tpu_kernel, list_nodes(lower_fn))),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
