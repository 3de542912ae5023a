"""What every inference peer runs around its encoder: the tokenizer, and pooling or a head."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import transformers
from huggingface_hub import hf_hub_download
from inference_worker import Inputs, ModelSpec, PredictFunction

THREAD_COUNT = os.cpu_count() or 1
INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]
MAX_LENGTH = 512

# The arrays of `INPUT_NAMES`, each with shape `[batch_size, length]`.
Batch = dict[str, np.ndarray]


def get_model_file(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def load_tokenizer(model: str) -> Callable[[Inputs], Batch]:
    """Returns a function that tokenizes a batch and pads it to its longest text."""
    tokenizer = _read_tokenizer(model)
    return lambda inputs: _create_batch(tokenizer.encode_batch_fast(inputs))


def _read_tokenizer(model: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer
    tokenizer.enable_truncation(MAX_LENGTH)
    tokenizer.enable_padding()
    return tokenizer


def _create_batch(encodings: list[Any]) -> Batch:
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def load_classifier_head(model: str) -> Callable[[np.ndarray], np.ndarray]:
    """Returns BERT's or DistilBERT's head, from `[CLS]` vectors to logits."""
    with safetensors.safe_open(get_model_file(model, "model.safetensors"), "numpy") as file:
        is_distilbert = "pre_classifier.weight" in file.keys()  # noqa: SIM118
        hidden_kernel, hidden_bias, kernel, bias = (
            file.get_tensor(f"{layer}.{weight}")
            for layer in ("pre_classifier" if is_distilbert else "bert.pooler.dense", "classifier")
            for weight in ("weight", "bias")
        )

    def compute_logits(vectors: np.ndarray) -> np.ndarray:
        # `einsum` avoids BLAS, whose threads would spin beside the engine's.
        hidden = np.einsum("bi,oi->bo", vectors, hidden_kernel) + hidden_bias
        hidden = np.maximum(hidden, 0) if is_distilbert else np.tanh(hidden)
        return np.einsum("bi,oi->bo", hidden, kernel) + bias

    return compute_logits


def build_tagger(model: str, encode: Callable[[Batch], np.ndarray]) -> PredictFunction:
    """Adds the tag head of `model` to `encode`. Each word has the tag of its first piece."""
    tokenizer, labels = (
        _read_tokenizer(model),
        transformers.AutoConfig.from_pretrained(model).id2label,
    )
    with safetensors.safe_open(get_model_file(model, "model.safetensors"), "numpy") as file:
        kernel, bias = (file.get_tensor(f"classifier.{name}") for name in ("weight", "bias"))

    def find_entities(encoding: Any, tag_ids: list[int]) -> list[list[Any]]:
        entities, previous_word, previous_type = [], None, ""
        for word, (start, end), tag_id in zip(
            encoding.word_ids, encoding.offsets, tag_ids, strict=True
        ):
            if word is None:
                continue
            if word != previous_word:
                prefix, _, entity_type = labels[tag_id].partition("-")
                if entity_type and (prefix == "B" or entity_type != previous_type):
                    entities.append([start, end, entity_type])
                previous_word, previous_type = word, entity_type
            if previous_type:
                entities[-1][1] = end
        return entities

    def tag_texts(texts: Inputs) -> list[Any]:
        encodings = tokenizer.encode_batch(texts)
        logits = np.einsum("bti,oi->bto", encode(_create_batch(encodings)), kernel) + bias
        return list(map(find_entities, encodings, logits.argmax(-1).tolist()))

    return tag_texts


def build_predict_function(
    spec: ModelSpec, encode: Callable[[Batch], np.ndarray]
) -> PredictFunction:
    """Adds the tokenizer and head to `encode`, which gives `[batch_size, length, hidden_size]`."""
    if spec.task == "tag":
        return build_tagger(spec.name, encode)
    tokenize = load_tokenizer(spec.name)
    if spec.task == "classify":
        compute_logits = load_classifier_head(spec.name)
        return lambda inputs: compute_logits(encode(tokenize(inputs))[:, 0])

    def embed(inputs: Inputs) -> np.ndarray:
        batch = tokenize(inputs)
        mask = batch["attention_mask"].astype(np.float32)
        weights = mask / mask.sum(axis=1, keepdims=True)
        return (weights[:, None, :] @ encode(batch))[:, 0]

    return embed


def export_onnx(spec: ModelSpec) -> Path:
    """Returns the float32 ONNX file that the engines share, and writes it on the first call."""
    path = spec.directory.parent / "model.onnx"
    if not path.exists():
        from peers import pytorch

        pytorch.write_onnx(spec.name, spec.directory / path.name)
        (spec.directory / path.name).rename(path)
    return path
