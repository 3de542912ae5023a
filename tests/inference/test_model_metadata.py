import dataclasses

import numpy as np
import pytest

from keras_bert import InputError
from keras_bert.inference.embedding_options import SimilarityMixin
from keras_bert.inference.model_metadata import ModelMetadata
from keras_bert.inference.reranking import RerankMixin

METADATA = ModelMetadata(
    task="example",
    signatures={"serving_default": ["text", "choices"], "spans": ["text", "text_pair", "spans"]},
    output_schema={"scores": {"values": "scores", "count": "count"}},
    labels=[],
    max_length=8,
    settings={},
    input_schema={
        "choices": {"dtype": "string", "shape": [None]},
        "spans": {"dtype": "int32", "shape": [2], "sample": [0, 1]},
    },
)


def test_build_inputs_pads_variable_dimension():
    _, arrays = METADATA.build_inputs(["a", "b"], choices=[["x"], ["y", "é"]])
    assert arrays["choices"].tolist() == [[b"x", b""], [b"y", "é".encode()]]


def test_build_inputs_selects_signature_by_names():
    signature, arrays = METADATA.build_inputs(["a"], ["b"], spans=[(0, 1)])
    assert (signature, list(arrays)) == ("spans", ["text", "text_pair", "spans"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"choices": ["x"]}, r"choices\[0\] must have"),
        ({"choices": [["x", 1]]}, r"choices\[0\]\[1\] must be a string"),
        ({"choices": [["x"], ["y"]]}, "1 texts but 2 choices"),
        ({"pairs": ["b"], "spans": [(0, 1, 2)]}, r"received \[3\]"),
        ({"pairs": ["b"], "spans": [(0, 1.5)]}, "type int32"),
        ({"other": [1]}, "received `other`"),
    ],
)
def test_build_inputs_refuses_invalid_input(inputs, message):
    with pytest.raises(InputError, match=message):
        METADATA.build_inputs(["a"], **inputs)


def test_build_sample_inputs_follows_schema():
    assert METADATA.build_sample_inputs("spans", ["a", "b"])["spans"].tolist() == [[0, 1]] * 2
    assert METADATA.build_sample_inputs("serving_default", ["a"])["choices"].shape == (1, 2)


def test_parse_outputs_trims_padded_values():
    records = METADATA.parse_outputs({"scores": np.eye(2), "count": np.array([1, 2])})
    assert records == [{"scores": [1]}, {"scores": [0, 1]}]


def test_from_json_restores_metadata():
    assert ModelMetadata.from_json(METADATA.to_json()) == METADATA


def test_json_stores_only_capabilities_that_cannot_be_derived():
    declared = dataclasses.replace(METADATA, capabilities=frozenset({"embed_sparse"}))
    parent = dataclasses.replace(METADATA, tasks={"a": declared, "b": METADATA})
    assert parent.to_json().count("capabilities") == 1
    assert ModelMetadata.from_json(parent.to_json()) == parent


@pytest.mark.parametrize(
    ("output_name", "labels", "expected_methods"),
    [("embedding", [], ["similarity"]), ("logits", ["a"], ["rerank"]), ("logits", ["a", "b"], [])],
)
def test_model_has_only_the_methods_of_its_capabilities(output_name, labels, expected_methods):
    class Model(RerankMixin, SimilarityMixin):
        signatures = {"serving_default": ["text"], "pair": ["text", "text_pair"]}  # noqa: RUF012
        metadata = ModelMetadata("example", signatures, {output_name: output_name}, labels, 8, {})

    assert [name for name in ("rerank", "similarity") if hasattr(Model(), name)] == expected_methods
