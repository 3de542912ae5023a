import json
import re

import numpy as np
import pytest
import tensorflow as tf
import transformers

import keras_bert
from tests import tiny
from tests.checkpoints.test_huggingface import use_legacy_norm_key


def write_google_release(directory, source, omitted_name=None):
    """Writes the model in `source` with Google's variable names, and with optimizer slots."""
    tensors = {"global_step": np.int64(7)}
    for key, parameter in transformers.BertForPreTraining.from_pretrained(
        source
    ).named_parameters():
        name = re.sub(r"layer\.(\d+)", r"layer_\1", use_legacy_norm_key(key)).replace(".", "/")
        name = re.sub(r"(predictions|relationship)/bias", r"\1/output_bias", name)
        name = name.replace("relationship/weight", "relationship/output_weights")
        name = name.replace("_embeddings/weight", "_embeddings").replace("/weight", "/kernel")
        value = parameter.detach().numpy()
        tensors[name] = value.T if name.endswith("kernel") else value
        tensors[f"{name}/adam_m"] = np.zeros_like(tensors[name])
    tensors.pop(omitted_name, None)
    tf.raw_ops.SaveV2(
        prefix=str(directory / "bert_model.ckpt"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.constant(value) for value in tensors.values()],
    )
    config = tiny.SHAPE | {"type_vocab_size": 2, "hidden_act": "gelu"}
    (directory / "bert_config.json").write_text(json.dumps(config))
    (directory / "vocab.txt").write_text("\n".join(tiny.VOCABULARY), encoding="utf-8")
    return directory


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Google's `gelu` is `gelu_new` in transformers."""
    return tiny.write_model(tmp_path_factory.mktemp("source"), hidden_act="gelu_new")


def test_google_release_fills_masks_as_transformers(source, tmp_path):
    text = "ada lived in [MASK]."
    expected = transformers.pipeline("fill-mask", str(source))(text)
    [actual] = keras_bert.load(write_google_release(tmp_path, source)).infer([text])[0]["masks"]
    assert [item["token"] for item in actual] == [item["token_str"] for item in expected]
    scores = tiny.get_column(actual, "score")
    np.testing.assert_allclose(scores, tiny.get_column(expected, "score"), atol=1e-6)


@pytest.mark.parametrize("name", ["output/dense/kernel", "output/LayerNorm/gamma"])
def test_missing_variable_is_reported_by_its_google_name(source, tmp_path, name):
    name = f"bert/encoder/layer_1/{name}"
    with pytest.raises(keras_bert.InputError, match=name):
        keras_bert.load(write_google_release(tmp_path, source, omitted_name=name))
