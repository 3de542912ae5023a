"""CamemBERT (Martin et al., 2020): RoBERTa's model with a French SentencePiece vocabulary."""

import dataclasses

from keras_bert.models.families import roberta

FAMILY = dataclasses.replace(roberta.FAMILY, class_prefix="Camembert", default_settings={})
