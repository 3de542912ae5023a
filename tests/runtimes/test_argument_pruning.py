import tensorflow as tf

from keras_bert.runtimes import argument_pruning


def test_remove_arguments_keeps_the_result_of_a_loop_with_a_condition():
    with tf.Graph().as_default() as graph:
        unused, factor = tf.Variable(0.0, name="unused"), tf.Variable(3.0, name="factor")

        @tf.function(autograph=False)
        def multiply(value, unused_handle):
            return value * factor

        def run_step(index, value):
            value = tf.cond(index < 2, lambda: multiply(value, unused.handle), lambda: value + 1)
            return index + 1, value

        @tf.function(autograph=False)
        def run_loop():
            return tf.while_loop(lambda index, _: index < 3, run_step, (0, 2.0))[1]

        output = run_loop()
    graph_def = graph.as_graph_def(add_shapes=True)
    assert "unused:0" in [tensor.name for tensor in output.op.inputs]

    argument_pruning.remove_arguments(graph_def, [output.op.name], ["unused"])

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        session.run(factor.initializer.name)
        assert session.run(output.name) == 2 * 3 * 3 + 1
        inputs = session.graph.get_operation_by_name(output.op.name).inputs
        assert [tensor.name for tensor in inputs] == ["factor:0"]
