import pytest

from keras_bert import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig


@pytest.mark.parametrize(
    ("task", "field", "attribute", "value"),
    [
        ("classify", "max_seq_length", "max_length", 16),
        ("embed", "pooling", "pooling", "cls"),
        ("embed", "normalize", "normalize", True),
        ("fill_mask", "top_k", "top_k", 2),
        ("answer", "doc_stride", "doc_stride", 7),
        ("answer", "max_query_length", "max_query_length", 7),
        ("answer", "max_answer_length", "max_answer_length", 7),
        ("answer", "null_score_diff_threshold", "no_answer_threshold", 0.0),
    ],
)
def test_open_model_applies_setting(task, field, attribute, value, get_model_directory):
    config = InferenceConfig(model=get_model_directory(task), **{field: value})
    assert getattr(model_loading.open_model(config), attribute) == value


def test_open_model_refuses_setting_for_export(get_export_directory):
    config = InferenceConfig(model=get_export_directory("classify"), max_seq_length=16)
    with pytest.raises(InputError, match="`max_seq_length` was fixed"):
        model_loading.open_model(config)
