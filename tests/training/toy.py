"""A model with a few weights and two losses, to test the loop independently of BERT."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_bert.layers.dropout import dropout
from keras_bert.training import distribution, resumable_run
from keras_bert.training.config import TrainingConfig
from keras_bert.training.objective import Objective
from keras_bert.training.schedules import LinearSchedule

ROW_COUNT, ROW_LENGTH, VOCABULARY_SIZE = 8, 6, 11
CLIP_NORM = 1e-4
SCHEDULE = LinearSchedule(learning_rate=0.02, num_train_steps=20, num_warmup_steps=3)


class ToyModel(keras.Model):
    def __init__(self, dropout_rate=None):
        super().__init__()
        self.dropout_rate = dropout_rate
        self.embedding = keras.layers.Embedding(VOCABULARY_SIZE, 4)
        self.layer_norm = keras.layers.LayerNormalization()
        self.output_dense = keras.layers.Dense(VOCABULARY_SIZE)
        self.embedding.build(None)
        self.layer_norm.build((None, ROW_LENGTH, 4))
        self.output_dense.build((None, 4))
        self.built = True

    def compute_losses(self, batch, seed):
        hidden_states = self.layer_norm(self.embedding(batch["ids"]))
        hidden_states = dropout(hidden_states, self.dropout_rate, seed)
        logits = tf.cast(self.output_dense(hidden_states), tf.float32)
        labels = (batch["ids"] + 1) % VOCABULARY_SIZE
        token_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return {
            "token": tf.reduce_sum(token_losses * batch["token_weights"]),
            "row": tf.reduce_sum(tf.square(logits[:, 0, 0] - 1) * batch["row_weights"]),
        }

    def get_flat_weights(self):
        return np.concatenate([weight.numpy().ravel() for weight in self.weights])

    def snapshot(self, metrics):
        weights = self.get_flat_weights()

        def write_model(directory):
            Path(directory).mkdir(exist_ok=True)
            Path(directory, "config.json").write_text("{}")
            Path(directory, "vocab.txt").write_text("[PAD]")
            np.save(Path(directory, "weights.npy"), weights)

        return write_model


def create_global_batch(step):
    """Rows have unequal numbers of scored tokens, so a mean of means would give another loss."""
    random = np.random.default_rng(step)
    is_scored = np.arange(ROW_LENGTH) < random.integers(0, ROW_LENGTH + 1, (ROW_COUNT, 1))
    return {
        "ids": random.integers(0, VOCABULARY_SIZE, (ROW_COUNT, ROW_LENGTH), np.int32),
        "input_mask": np.ones((ROW_COUNT, ROW_LENGTH), np.int32),
        "token_weights": is_scored.astype(np.float32),
        "row_weights": (random.random(ROW_COUNT) < 0.6).astype(np.float32),
    }


def create_config(directory=None, **changes):
    # Clipping brings the gradients near Adam's epsilon, so that their scale affects the weights.
    # Otherwise Adam's normalization would hide a wrong divisor.
    defaults = {"clip_norm": CLIP_NORM, "weight_decay": 0.1, "train_batch_size": ROW_COUNT}
    defaults |= {"save_checkpoints_steps": 5, "xla": False}
    return TrainingConfig(output_dir=directory, **defaults | changes)


def create_objective(config, strategy, create_batch=create_global_batch):
    with distribution.create_model_scope(strategy, config):
        model = ToyModel(config.dropout)
    shard_count = distribution.count_shards(config, strategy)

    def get_batch(step, shard):
        return {name: np.split(x, shard_count)[shard] for name, x in create_batch(step).items()}

    return model, Objective(model.trainable_weights, get_batch, model.compute_losses)


def train_model(config, schedule=SCHEDULE, create_batch=create_global_batch, **kwargs):
    strategy = distribution.create_strategy(config)
    model, objective = create_objective(config, strategy, create_batch)
    kwargs.setdefault("snapshot_model", model.snapshot)
    return resumable_run.train(objective, config, strategy, schedule, **kwargs)


def load_weights(directory):
    return np.load(Path(directory, "weights.npy"))


def read_metrics(directory):
    return [json.loads(line) for line in Path(directory, "metrics.jsonl").read_text().splitlines()]
