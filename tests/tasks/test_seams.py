"""A task selects its loss, and declares its capabilities and its flags."""

import dataclasses
import inspect
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_bert
from keras_bert import InputError, tasks
from keras_bert.tasks.flags import AllTaskSettings
from keras_bert.tasks.losses import Loss
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import TaskConfig
from tests import tiny


class StepLoss(Loss):
    def compute(self, batch, outputs, step):
        return 0 * outputs[:, 0] + (-1.0 if step is None else tf.cast(step, tf.float32))


class StepClassifier(keras_bert.Classifier):
    def create_loss(self, dataset, teacher=None):
        return StepLoss()


def test_selected_loss_gets_step(get_model_directory):
    model = StepClassifier.from_pretrained(get_model_directory("classify"))
    model.compile(jit_compile=False)
    data = ["a plum", "a fig"], [0, 1]
    history = model.fit(*data, batch_size=1, epochs=2, validation_data=data, verbose=0).history
    assert history["loss"] == [np.mean([0, 1]), np.mean([2, 3])]
    assert history["val_loss"] == [-1, -1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("tag", set()), ("classify", set()), ("embed", {"embed"}), ("answer", {"answer"})],
)
def test_task_has_only_methods_of_its_capabilities(name, expected, get_task):
    task = get_task(name)
    assert task.capabilities == task.metadata.capabilities == expected
    assert hasattr(task, "similarity") == ("embed" in expected)
    assert not hasattr(task, "rerank")


def test_classifier_with_one_output_declares_rerank(get_task):
    task = get_task("classify")
    reranker = keras_bert.Classifier(task.tokenizer, task.encoder, labels=["relevance"])
    assert reranker.capabilities == {"rerank"}
    assert hasattr(reranker, "rerank")


@pytest.mark.parametrize("name", tiny.CLASSES)
def test_task_takes_exactly_its_declared_flags(name):
    task_class = tasks.TASKS[name]
    bases = task_class.__mro__[: task_class.__mro__.index(tasks.Task) + 2]
    parameters = {name for base in bases for name in inspect.signature(base.__init__).parameters}
    declared = {field.name for field in dataclasses.fields(task_class.config_class)}
    for field in dataclasses.fields(AllTaskSettings):
        config = TaskConfig(
            **{field.name: {"long_text": "windows", "normalize": True}.get(field.name, 1)}
        )
        if field.name in declared:
            [argument] = model_loading.get_task_arguments(config, task_class)
            assert argument in parameters
        else:
            with pytest.raises(InputError, match=f"`{field.name}` does not apply"):
                model_loading.get_task_arguments(config, task_class)


@pytest.mark.parametrize(
    ("command", "shown", "hidden"),
    [("index", "--pooling", "--doc_stride"), ("finetune", "--doc_stride", "--top_k")],
)
def test_help_shows_only_applicable_flags_without_tensorflow(command, shown, hidden):
    program = (
        f"import sys; from keras_bert import commands; commands.main(['{command}', '--help']); "
        "assert 'tensorflow' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown in output
    assert hidden not in output


def test_subclass_cannot_define_loss_method_that_training_ignores():
    with pytest.raises(TypeError, match="create_loss"):
        type("WeightedClassifier", (keras_bert.Classifier,), {"compute_example_loss": print})
