"""XLM-R (Conneau et al., 2020): RoBERTa's model with a multilingual SentencePiece vocabulary."""

import dataclasses

from keras_bert.models.families import roberta

FAMILY = dataclasses.replace(roberta.FAMILY, class_prefix="XLMRoberta", default_settings={})
