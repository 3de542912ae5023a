"""Runs commands in TensorFlow's TPU build, and checks their steps against its kernel registry.

`python tpu_build_check.py COMMANDS` takes a JSON list of argument lists. It prints a JSON report.
"""

import json
import sys

import tensorflow as tf

from keras_bert import commands
from keras_bert.training.evaluation_step import EvaluationStep
from keras_bert.training.train_step import TrainStep
from tests.training import kernel_registry


def list_unsupported_ops(function):
    nodes = kernel_registry.list_nodes(function.graph)
    return {node.op for node, _ in nodes if not kernel_registry.has_kernel(node, "XLA_TPU_JIT")}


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
    lower_fn = tf.function(tf.strings.lower).get_concrete_function(tf.TensorSpec([], tf.string))
    report = {
        "version": tf.__version__,
        "statuses": statuses,
        "step_count": len(functions),
        "unsupported_ops": sorted(set().union(*map(list_unsupported_ops, functions))),
        "accepts_string_op": not list_unsupported_ops(lower_fn),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
