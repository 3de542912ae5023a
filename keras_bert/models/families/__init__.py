"""The registry of model families. It imports no TensorFlow."""

from keras_bert.models.families import (
    albert,
    bert,
    camembert,
    distilbert,
    electra,
    modernbert,
    mpnet,
    roberta,
    xlm_roberta,
)
from keras_bert.models.families.spec import ModelFamilySpec
from keras_bert.utils.errors import InputError

# Keyed by the `model_type` of `config.json`.
FAMILIES = {
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "albert": albert.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": xlm_roberta.FAMILY,
    "camembert": camembert.FAMILY,
    "mpnet": mpnet.FAMILY,
    "electra": electra.FAMILY,
    "modernbert": modernbert.FAMILY,
}
PRETRAINABLE_TYPES = tuple(
    name for name, family in FAMILIES.items() if family.create_new_model_settings
)


def get_family(model_type: str) -> ModelFamilySpec:
    """Returns the family of `model_type`, or raises `InputError` if it is not supported."""
    if model_type not in FAMILIES:
        raise InputError(
            f"model_type={model_type!r} is not supported; expected one of {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]
