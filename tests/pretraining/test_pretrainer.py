"""The pretraining model, loadedst transformers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

import keras_bert
from keras_bert import Pretrainer
from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.loading import load_dataset
from keras_bert.tasks.masked_lm.objective import create_pretraining_objective
from keras_bert.training import distribution
from keras_bert.training.config import TrainingConfig
from keras_bert.training.optimizers import create_optimizer
from keras_bert.training.prefetch import prefetch_batches
from keras_bert.training.train_step import TrainStep


@pytest.fixture(scope="module")
def dataset(corpus_file, tokenizer):
    return load_dataset(str(corpus_file), tokenizer, PretrainingDataConfig(64, "next_sentence"), 3)


def unpack_examples(batch):
    """Returns the inputs of `BertForPreTraining` for the examples of packed rows."""
    labels = np.full_like(batch["input_word_ids"], -100)
    for row, slot in zip(*np.nonzero(batch["masked_lm_weights"]), strict=True):
        labels[row, batch["masked_lm_positions"][row, slot]] = batch["masked_lm_ids"][row, slot]
    examples = list(zip(*np.nonzero(batch["next_sentence_weights"]), strict=True))

    def unpack(values, padding=0):
        parts = [values[row][batch["input_mask"][row] == slot + 1] for row, slot in examples]
        return torch.tensor(keras.utils.pad_sequences(parts, None, "int64", "post", value=padding))

    return {
        "input_ids": unpack(batch["input_word_ids"]),
        "token_type_ids": unpack(batch["input_type_ids"]),
        "attention_mask": unpack(np.ones_like(labels)),
        "labels": unpack(labels, -100),
        "next_sentence_label": torch.tensor(
            [batch["next_sentence_labels"][e] for e in examples]
        ).long(),
    }


def test_pretrainer_loss_and_gradients_equal_transformers(get_model_directory, dataset):
    model = Pretrainer.from_pretrained(get_model_directory("fill_mask"))
    packed = dataset.get_rows(0, 6)
    inputs = unpack_examples(packed)
    assert len(inputs["labels"]) > 6
    reference = transformers.BertForPreTraining.from_pretrained(
        get_model_directory("fill_mask")
    ).eval()
    expected = reference(**inputs).loss
    expected.backward()

    ids, labels = inputs["input_ids"].numpy(), inputs["labels"].numpy()
    padded = {
        "input_word_ids": ids,
        "input_type_ids": inputs["token_type_ids"].numpy(),
        "input_mask": inputs["attention_mask"].numpy(),
        "masked_lm_positions": np.indices(ids.shape)[1],
        "masked_lm_ids": np.maximum(labels, 0),
        "masked_lm_weights": (labels >= 0).astype(np.float32),
        "next_sentence_labels": inputs["next_sentence_label"].numpy()[:, None],
        "next_sentence_weights": np.ones((len(ids), 1), np.float32),
    }
    for batch in (packed, padded):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(batch, None, model(batch))
        assert float(loss) == pytest.approx(expected.item(), abs=1e-4)
        # Stored as weights, the gradients get the names and layout that transformers uses.
        gradient_model = Pretrainer.from_pretrained(get_model_directory("fill_mask"))
        for weight, gradient in zip(
            gradient_model.weights, tape.gradient(loss, model.weights), strict=True
        ):
            weight.assign(tf.convert_to_tensor(gradient))
        actual = gradient_model.to_checkpoint()
        for name, weight in reference.named_parameters():
            np.testing.assert_allclose(actual.weights[name], weight.grad, atol=1e-4, err_msg=name)


def test_pretrainer_fitted_on_rows_survives_keras_file(get_model_directory, dataset, tmp_path):
    model = Pretrainer.from_pretrained(get_model_directory("fill_mask"))
    batch = dataset.get_rows(0, 8)
    model.compile(keras.optimizers.Adam(1e-2))
    losses = model.fit(batch, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.5
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(*({k: v.numpy() for k, v in m(batch).items()} for m in (model, loaded)))


@pytest.mark.parametrize(("size", "millions"), [("tiny", 4.4), ("base", 110)])
def test_model_size_has_googles_parameter_count(size, millions):
    encoder = keras_bert.Encoder(
        keras_bert.EncoderConfig.of_size(size, 30522), zero_initialize=True
    )
    assert encoder.count_params() / 1e6 == pytest.approx(millions, rel=0.01)


def test_pretraining_losses_have_static_shapes(get_model_directory, dataset):
    """A TPU requires this, and XLA on a CPU does not check it."""
    model = Pretrainer.from_pretrained(get_model_directory("fill_mask"))
    objective = create_pretraining_objective(model, dataset, 4)
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in objective.get_batch(0, 0).items()}
    assert {spec.dtype for spec in specs.values()} == {tf.int32, tf.float32}
    function = tf.function(objective.compute_losses, autograph=False)
    graph = function.get_concrete_function(specs, tf.TensorSpec([2], tf.int32)).graph
    tensors = [tensor for op in graph.get_operations() for tensor in op.outputs]
    assert not [t for t in tensors if not t.shape.is_fully_defined() or t.dtype == tf.string]


@pytest.mark.integration
def test_pretraining_step_compiles_once_in_bfloat16(get_model_directory, dataset):
    config = TrainingConfig(precision="bfloat16", xla=True, num_cpu_devices=2)
    strategy = distribution.create_strategy(config)
    with distribution.create_model_scope(strategy, config):
        model = Pretrainer.from_pretrained(get_model_directory("fill_mask"))
        optimizer = create_optimizer(config, 1e-3)
    objective = create_pretraining_objective(model, dataset, 4, shard_count=2)
    train_step, functions = TrainStep(objective, optimizer, config, strategy), set()
    for batches in prefetch_batches(objective, [range(3), range(3, 4)], config, strategy):
        assert np.isfinite(train_step(batches)["loss"]).all()
        functions.add(train_step.get_concrete_function(batches, has_learning_rates=False))
    assert len(functions) == 1


@pytest.mark.parametrize("device_count", [1, pytest.param(2, marks=pytest.mark.integration)])
def test_fit_on_documents_equals_pretrain(device_count, corpus_file, get_model_directory, tmp_path):
    directory, settings = get_model_directory("fill_mask"), {"max_seq_length": 32}
    config = TrainingConfig(num_cpu_devices=device_count)
    with distribution.create_strategy(config).scope():
        model = Pretrainer.from_pretrained(directory, dropout=0.0)
        model.compile(jit_compile=False)
    documents = corpus_file.read_text().split("\n\n")
    history = model.fit(documents, batch_size=16, validation_data=documents, verbose=0, **settings)
    metrics = keras_bert.pretrain(
        model=directory,
        input_file=corpus_file,
        eval_file=corpus_file,
        train_batch_size=16,
        num_train_epochs=1,
        dropout=0,
        xla=False,
        num_warmup_steps=round(0.1 * history.params["steps"]),
        output_dir=tmp_path,
        **settings,
    )
    assert history.history["val_loss"] == [pytest.approx(metrics["eval_loss"], abs=1e-4)]
    expected_weights = Pretrainer.from_pretrained(tmp_path).get_weights()
    for actual, expected in zip(model.get_weights(), expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": ["a film"], "y": [1]}, "omit `y`"),
        ({"x": [["a", "film"]]}, "list of strings"),
        ({"x": [" "]}, "no text"),
        ({"x": ["a film"], "masked_lm_prob": 2}, "`masked_lm_prob` must be at most 1"),
    ],
)
def test_fit_refuses_invalid_arguments(arguments, message, get_model_directory):
    with pytest.raises(keras_bert.InputError, match=message):
        Pretrainer.from_pretrained(get_model_directory("fill_mask")).fit(**arguments)
