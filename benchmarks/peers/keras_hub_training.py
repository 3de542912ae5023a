"""KerasHub's BERT on TensorFlow, with XLA. The weights are random, which has the same cost."""

import os
from collections.abc import Callable
from typing import Any

os.environ["KERAS_BACKEND"] = "tensorflow"
# keras_bert's training selects this pooling allocator, so the peer gets it too.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 30))

import keras
import keras_hub
import numpy as np
import training_worker
import transformers

SST2_LENGTH = 64  # XLA needs a static length, and nearly every sentence fits in this one.


def build_network(task_class: Any, config: Any, precision: str, **kwargs: Any) -> keras.Model:
    """Returns a compiled `task_class` with the shape of transformers' `config`."""
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else precision)
    backbone = keras_hub.models.BertBackbone(
        config.vocab_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.hidden_size,
        config.intermediate_size,
    )
    network = task_class(backbone, preprocessor=None, **kwargs)
    network.compile(
        optimizer=keras.optimizers.AdamW(2e-5, global_clipnorm=1.0),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=True,
    )
    return network


def build_inputs(token_ids: np.ndarray) -> dict[str, np.ndarray]:
    padding_mask = (token_ids > 0).astype("int32")
    return {"token_ids": token_ids, "segment_ids": token_ids * 0, "padding_mask": padding_mask}


def build_finetune_step(model: str, path: str, precision: str) -> Callable[[], int]:
    config = transformers.BertConfig.from_pretrained(model)
    network = build_network(keras_hub.models.BertTextClassifier, config, precision, num_classes=2)
    batches = training_worker.build_labeled_batches(model, path, SST2_LENGTH)

    def run_step() -> int:
        token_ids, labels = next(batches)
        keras.Model.train_on_batch(network, build_inputs(token_ids), labels)
        return len(token_ids)

    return run_step


def build_pretrain_step(shape: dict[str, int], precision: str) -> Callable[[], int]:
    config = transformers.BertConfig(**shape)
    network = build_network(keras_hub.models.BertMaskedLM, config, precision)
    token_ids, positions = training_worker.build_full_batch()
    inputs = build_inputs(token_ids) | {"mask_positions": positions}

    def run_step() -> int:
        keras.Model.train_on_batch(network, inputs, np.take_along_axis(token_ids, positions, 1))
        return token_ids.size

    return run_step
