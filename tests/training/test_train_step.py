"""`TrainStep` and `EvaluationStep`, driven without the loop."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_bert import InputError
from keras_bert.training import distribution, optimizers
from keras_bert.training.evaluation_step import EvaluationStep
from keras_bert.training.objective import Objective, ObjectiveMixture
from keras_bert.training.prefetch import prefetch_batches
from keras_bert.training.train_step import TrainStep
from tests.training import toy

CONFIG = toy.create_config()


def create_mirrored_strategy():
    return distribution.create_strategy(toy.create_config(num_cpu_devices=2))


def train_three_steps(strategy, create_optimizer):
    model, objective = toy.create_objective(CONFIG, strategy)
    with strategy.scope():
        optimizer = create_optimizer()
    train_step = TrainStep(objective, optimizer, CONFIG, strategy)
    for batches in prefetch_batches(objective, [range(2), range(2, 3)], CONFIG, strategy):
        train_step(batches)
    assert optimizer.iterations.numpy() == 3
    return model.get_flat_weights()


@pytest.mark.parametrize(
    "create_optimizer",
    [
        lambda: keras.optimizers.SGD(0.5, global_clipnorm=0.1),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.5, clipvalue=0.01)),
        lambda: optimizers.BertOptimizer(keras.optimizers.schedules.CosineDecay(0.1, 3)),
    ],
)
@pytest.mark.parametrize("create_strategy", [tf.distribute.get_strategy, create_mirrored_strategy])
def test_train_step_equals_eager_keras_optimizer(create_optimizer, create_strategy):
    model, objective = toy.create_objective(CONFIG, tf.distribute.get_strategy())
    optimizer = create_optimizer()
    for batch in map(toy.create_global_batch, range(3)):
        with tf.GradientTape() as tape:
            loss_sums = model.compute_losses(batch, None)
            loss = sum(total / batch[f"{name}_weights"].sum() for name, total in loss_sums.items())
            loss = optimizer.scale_loss(loss)
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, objective.variables))
        optimizer.apply(list(gradients), objective.variables)
    actual = train_three_steps(create_strategy(), create_optimizer)
    np.testing.assert_allclose(actual, model.get_flat_weights(), atol=1e-5)


def test_train_step_reads_learning_rate_at_each_call():
    strategy = tf.distribute.get_strategy()
    model, objective = toy.create_objective(CONFIG, strategy)
    train_step = TrainStep(objective, optimizers.create_optimizer(CONFIG, 0.1), CONFIG, strategy)
    [batches] = prefetch_batches(objective, [range(1)], CONFIG, strategy)
    has_changed = []
    for learning_rate in (0.1, 0.0):
        initial, train_step.optimizer.learning_rate = model.get_flat_weights(), learning_rate
        train_step(batches)
        has_changed.append(not np.array_equal(model.get_flat_weights(), initial))
    assert has_changed == [True, False]


def test_train_step_updates_only_selected_objective():
    strategy = create_mirrored_strategy()
    model, first = toy.create_objective(CONFIG, strategy)
    with strategy.scope():
        head = keras.Variable(np.ones((4, 2), np.float32))
        optimizer = optimizers.create_optimizer(CONFIG, 0.1)
    second = Objective(
        [*model.trainable_weights, head],
        lambda step, shard: {"input_mask": np.ones(3, np.int32), "x_weights": np.ones(3, "f")},
        lambda batch, seed: {"x": tf.reduce_sum(model.embedding(batch["input_mask"]) @ head)},
    )
    mixture = ObjectiveMixture([first, second], lambda step: (step % 2, step // 2))
    train_step = TrainStep(mixture, optimizer, CONFIG, strategy)
    variables, changes = [model.embedding.embeddings, model.output_dense.kernel, head], []
    for batches in prefetch_batches(mixture, [range(4)], CONFIG, strategy):
        initial = [variable.numpy() for variable in variables]
        train_step(batches)
        changes.append([(v.numpy() != x).any() for v, x in zip(variables, initial, strict=True)])
    assert changes == [[True, True, False], [True, False, True]] * 2


def test_train_step_out_of_memory_names_gradient_accumulation():
    def allocate_petabyte(batch, seed):
        size = tf.cast(tf.reduce_max(batch["input_mask"]), tf.int64) * 2**48
        return {"row": model.compute_losses(batch, seed)["row"] + tf.fill(size[None], 1.0)[0]}

    strategy = tf.distribute.get_strategy()
    model, objective = toy.create_objective(CONFIG, strategy)
    objective = dataclasses.replace(objective, compute_losses=allocate_petabyte)
    train_step = TrainStep(objective, optimizers.create_optimizer(CONFIG, 0.1), CONFIG, strategy)
    [batches] = prefetch_batches(objective, [range(1)], CONFIG, strategy)
    with pytest.raises(InputError, match=r"^The CPU ran out of memory.*`gradient_accumulation"):
        train_step(batches)


@pytest.mark.parametrize("create_strategy", [tf.distribute.get_strategy, create_mirrored_strategy])
def test_evaluation_step_sums_over_all_shards(create_strategy):
    strategy, config = create_strategy(), toy.create_config(gradient_accumulation_steps=2)
    _, objective = toy.create_objective(config, strategy)
    with strategy.scope():
        mean_id = keras.metrics.Mean()

    def compute_sums(batch):
        mean_id.update_state(tf.reshape(batch["ids"], [-1]))
        return {"weight": tf.reduce_sum(batch["token_weights"])}

    [batches] = prefetch_batches(objective, [range(3)], config, strategy)
    sums = EvaluationStep(compute_sums, config, strategy)(batches)
    expected = [toy.create_global_batch(step) for step in range(3)]
    assert sums == {"weight": sum(batch["token_weights"].sum() for batch in expected)}
    assert float(mean_id.result()) == pytest.approx(np.mean([batch["ids"] for batch in expected]))
