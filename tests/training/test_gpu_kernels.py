"""In TensorFlow's CUDA build, each op of a train step and of the `xla` runtime has a GPU kernel.

The graphs are traced and never run, so no GPU is needed.
"""

import pytest
import tensorflow as tf

import keras_bert
from keras_bert import export
from keras_bert.runtimes.xla import XlaRuntime
from keras_bert.training import distribution
from keras_bert.training.train_step import TrainStep
from tests.project import ROOT
from tests.training import kernel_registry
from tests.workflows import samples

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="not a CUDA build")

ROWS = samples.TRAIN_ROWS
CLASSES, CORPUS = samples.format_csv(ROWS), "\n\n".join(f"{text}\n{text}" for text, _ in ROWS)
CHOICES = [(text, fruit, "door", 0) for text, fruit in ROWS]
SPANS = [(text, 0, text.index(" "), text.rindex(" ") + 1, len(text), fruit) for text, fruit in ROWS]
# The name and the content of the training file, and the other arguments.
FINETUNING_RUNS = {
    "classify": ("train.csv", CLASSES, {"optimizer": "lamb", "precision": "float16"}),
    "classify_spans": (
        "train.csv",
        samples.format_csv(SPANS, "text,start1,end1,start2,end2,label"),
        {"lora_rank": 2, "max_mismatch_rate": 1},
    ),
    "multiple_choice": (
        "train.csv",
        samples.format_csv(CHOICES, "text,choice1,choice2,label"),
        {"gradient_accumulation_steps": 2},
    ),
    "tag": ("train.conll", samples.format_conll(ROWS), {}),
    "answer": ("train.json", samples.format_squad(ROWS), {}),
    "embed": ("train.csv", samples.format_csv(ROWS, "anchor,positive"), {}),
}


class TracingFinished(BaseException):
    """Ends a call whose graph has been traced, before anything is compiled."""


def list_host_ops(graph):
    """Returns the op types of `graph` that have no GPU kernel."""
    assert distribution.supports_xla(tf.distribute.get_strategy())  # This registers XLA's kernels.
    nodes = kernel_registry.list_nodes(graph)
    assert any(node.op.startswith("BatchMatMul") and is_compiled for node, is_compiled in nodes)
    return {
        node.op
        for node, is_compiled in nodes
        if not any(
            kernel_registry.has_kernel(node, device_type)
            for device_type in (["XLA_GPU_JIT"] if is_compiled else ["GPU", "DEFAULT"])
        )
    }


@pytest.fixture
def trace_train_step(monkeypatch, tmp_path):
    """Returns the graph of a workflow's first step, by default with a GPU's settings."""

    def raise_graph(train_step, batches, *args):
        raise TracingFinished(train_step.get_concrete_function(batches).graph)

    def trace_workflow(workflow, **arguments):
        defaults = {"precision": "bfloat16", "xla": True, "num_train_steps": 1}
        with pytest.raises(TracingFinished) as result:
            workflow(output_dir=tmp_path / "output", **defaults | arguments)
        return result.value.args[0]

    monkeypatch.setattr(TrainStep, "__call__", raise_graph)
    return trace_workflow


@pytest.mark.parametrize("task", FINETUNING_RUNS)
def test_finetuning_step_has_gpu_kernels(task, trace_train_step, get_model_directory, tmp_path):
    name, content, arguments = FINETUNING_RUNS[task]
    (tmp_path / name).write_text(content)
    arguments |= {"model": get_model_directory("embed"), "train_file": tmp_path / name}
    assert list_host_ops(trace_train_step(keras_bert.finetune, task=task, **arguments)) == set()


@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
def test_pretraining_step_has_gpu_kernels(model_type, trace_train_step, tmp_path):
    (tmp_path / "corpus.txt").write_text(CORPUS)
    graph = trace_train_step(
        keras_bert.pretrain,
        input_file=tmp_path / "corpus.txt",
        vocab_file=ROOT / "tests/compatibility/format_v2/model/vocab.txt",
        model_size="tiny",
        model_type=model_type,
    )
    assert list_host_ops(graph) == set()


def test_xla_runtime_runs_only_packing_on_host(get_export_directory, monkeypatch):
    directory, run_layers = get_export_directory("embed"), XlaRuntime.run

    def raise_graph(*args):
        raise TracingFinished(run_layers(*args).graph)

    monkeypatch.setattr(XlaRuntime, "run", raise_graph)
    with pytest.raises(TracingFinished) as result:
        export.load(directory, "xla")
    assert list_host_ops(result.value.args[0]) == {"PyFuncStateless"}
