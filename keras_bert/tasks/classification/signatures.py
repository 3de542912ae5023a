"""TF Serving's Classify and Regress signatures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.inference.graph import InferenceGraph, Signature, Tensors
from keras_bert.inference.model_metadata import Arrays, encode_utf8


def create_example_signatures(graph: InferenceGraph, labels: list[str]) -> dict[str, Signature]:
    """Returns Classify and Regress for `graph`, on `tf.Example`s with `text` and `text_pair`."""

    def compute_scores(examples: tf.Tensor) -> tf.Tensor:
        features = {
            "text": tf.io.FixedLenFeature([], tf.string),
            "text_pair": tf.io.RaggedFeature(tf.string),
        }
        inputs = tf.io.parse_example(examples, features)
        inputs["is_pair"] = inputs["text_pair"].row_lengths() > 0
        inputs["text_pair"] = tf.strings.reduce_join(inputs["text_pair"], axis=1, separator=" ")
        return graph.predict(inputs)["scores"]

    def classify(inputs: tf.Tensor) -> Tensors:
        classes = tf.tile([labels], [tf.size(inputs), 1])
        return {"classes": classes, "scores": compute_scores(inputs)}

    def regress(inputs: tf.Tensor) -> Tensors:
        return {"outputs": compute_scores(inputs)}

    inputs = ([tf.TensorSpec([None], tf.string, "inputs")], _serialize_examples)
    signatures = {
        "classification": Signature(classify, *inputs, tf.saved_model.CLASSIFY_METHOD_NAME)
    }
    if len(labels) == 1:
        signatures["regression"] = Signature(regress, *inputs, tf.saved_model.REGRESS_METHOD_NAME)
    return signatures


def _serialize_examples(texts: Sequence[str]) -> Arrays:
    examples = [tf.train.Example() for _ in texts]
    for example, text in zip(examples, texts, strict=True):
        example.features.feature["text"].bytes_list.value.append(encode_utf8(text))
    return {"inputs": np.array([example.SerializeToString() for example in examples], object)}
