import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from keras_bert.training import optimizers
from tests.training import toy


def test_adamw_equals_pytorch_including_variables_without_gradient():
    weights, random = toy.ToyModel().weights, np.random.default_rng(0)
    optimizer = optimizers.create_optimizer(toy.create_config(clip_norm=1, weight_decay=0.5), 0.02)
    optimizer.build(weights)
    parameters = [torch.tensor(weight.numpy(), requires_grad=True) for weight in weights]
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in parameters]
    reference = torch.optim.AdamW(groups, 0.02, eps=1e-6)
    for step, scale in enumerate([0, 1, 0.01, 1]):
        gradients = [random.normal(0, scale, w.shape).astype(np.float32) for w in weights]
        gradients[step] = None
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = None if gradient is None else torch.tensor(gradient)
        optimizer.apply(gradients, weights)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        reference.step()
        for weight, expected in zip(weights, parameters, strict=True):
            np.testing.assert_allclose(weight.numpy(), expected.detach(), atol=1e-5)


def test_adamw_without_bias_correction_follows_googles_formula():
    kernel = toy.ToyModel().output_dense.kernel
    initial = kernel.numpy()
    config = toy.create_config(bias_correction=False, clip_norm=0)
    optimizers.create_optimizer(config, 0.02).apply([tf.fill(kernel.shape, 3.0)], [kernel])
    update = 0.1 * 3 / (np.sqrt(0.001 * 3**2) + 1e-6) + config.weight_decay * initial
    np.testing.assert_allclose(kernel.numpy(), initial - 0.02 * update, atol=1e-6)


def test_lamb_moves_kernel_by_fraction_of_its_norm():
    kernel = toy.ToyModel().output_dense.kernel
    initial = kernel.numpy()
    optimizer = optimizers.create_optimizer(toy.create_config(optimizer="lamb"), 0.02)
    optimizer.apply([tf.ones(kernel.shape)], [kernel])
    relative_change = np.linalg.norm(kernel.numpy() - initial) / np.linalg.norm(initial)
    assert relative_change == pytest.approx(0.02, rel=1e-3)


def test_loss_scale_halves_and_skips_update_on_overflow():
    kernel = toy.ToyModel().output_dense.kernel
    initial = kernel.numpy()
    optimizer = optimizers.create_optimizer(toy.create_config(), 0.02, "float16")
    optimizer.apply([tf.fill(kernel.shape, np.inf)], [kernel])
    np.testing.assert_array_equal(kernel.numpy(), initial)
    assert float(optimizer.scale_loss(1.0)) == optimizers.INITIAL_LOSS_SCALE / 2


def test_optimizer_state_survives_keras_file(tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.compile(optimizers.BertOptimizer(0.1, use_trust_ratio=True), "mse", jit_compile=False)
    model.fit(np.ones((4, 3)), np.ones((4, 2)), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").optimizer
    assert loaded.get_config() == model.optimizer.get_config()
    np.testing.assert_equal(*([v.numpy() for v in o.variables] for o in (loaded, model.optimizer)))
