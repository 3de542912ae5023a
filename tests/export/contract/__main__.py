"""Prints a JSON object with the violations of each version directory; exits 1 if there are any."""

import argparse
import importlib
import json
import sys

import tensorflow as tf

from tests.export.contract import runtime_rules, sessions, static_rules


def run_rule(rule, *arguments):
    """Yields the violations of `rule`. An error counts as one, so that other rules still run."""
    try:
        yield from rule(*arguments)
    except (tf.errors.OpError, RuntimeError, OSError, ValueError) as error:
        yield f"{rule.__name__}: {error}"


def check_version(directory, core_ops, tolerance):
    meta_graph = static_rules.read_meta_graph(directory)
    signatures = dict(meta_graph.signature_def)
    signatures.pop("__saved_model_init_op", None)
    yield from static_rules.check_ops(meta_graph, core_ops)
    yield from static_rules.check_signatures(signatures)
    yield from run_rule(static_rules.check_weights, meta_graph, directory)

    with (
        sessions.CSession(directory) as session,
        sessions.PythonSession(directory) as python_session,
    ):
        yield from run_rule(runtime_rules.check_warmup, session, signatures, directory)
        for name, signature in signatures.items():
            call = (
                signature,
                runtime_rules.create_sample_inputs(session, signatures, signature),
                tolerance,
            )
            violations = [
                *run_rule(runtime_rules.check_batching, session, *call),
                *run_rule(runtime_rules.check_tf1_loader, python_session, session, *call),
            ]
            yield from (f"{name}: {violation}" for violation in violations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--tolerance", type=float, default=1e-5)
    options = parser.parse_args()

    sys.modules["keras_bert"] = None  # The server has no Python, so an export must not need it.
    core_ops = sessions.list_registered_ops()
    importlib.import_module("tensorflow_text")  # After `core_ops`, which must exclude its ops.
    sessions.disable_xla()

    violations = {
        directory: list(run_rule(check_version, directory, core_ops, options.tolerance))
        for directory in options.directories
    }
    print(json.dumps(violations, indent=2))
    return any(violations.values())


if __name__ == "__main__":
    sys.exit(main())
