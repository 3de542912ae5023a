"""Looks up the ops of a graph in TensorFlow's kernel registry, which needs no such device."""

from tensorflow.python.framework import kernels


def has_kernel(node, device_type):
    """Returns whether `device_type`, such as `GPU` or `XLA_TPU_JIT`, runs `node` in its dtypes."""

    def satisfies(constraint):
        attribute = node.attr[constraint.name]
        dtypes = [attribute.type] if attribute.HasField("type") else attribute.list.type
        return set(dtypes) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type == device_type and all(map(satisfies, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def list_nodes(graph):
    """Returns `(node, is_compiled)` for the ops of `graph` and of the functions that it calls."""
    graph_def = graph.as_graph_def()
    functions = {function.signature.name: function for function in graph_def.library.function}

    def visit_nodes(nodes, is_compiled):
        for node in nodes:
            if node.op != "Placeholder":
                yield node, is_compiled
            for attribute in node.attr.values():
                for reference in (attribute.func, *attribute.list.func):
                    if function := functions.get(reference.name):
                        must_compile = is_compiled or function.attr["_XlaMustCompile"].b
                        yield from visit_nodes(function.node_def, must_compile)

    return list(visit_nodes(graph_def.node, False))
