"""Inspects a model's attention weights and hidden states."""

from keras_bert.inspection.attention_page import Attention, attention
from keras_bert.inspection.hidden_states import extract_features

__all__ = ["Attention", "attention", "extract_features"]
