"""Classifies pairs with the sentence head of a pretrained model."""

from __future__ import annotations

from typing import Any, ClassVar

import keras

from keras_bert.checkpoints import Checkpoint
from keras_bert.models import families
from keras_bert.tasks import label_names, serialization
from keras_bert.tasks.classification.task import Classifier

_LABELS = {"next_sentence": ["is_next", "not_next"], "sentence_order": ["in_order", "swapped"]}


@keras.saving.register_keras_serializable("keras_bert")
class NextSentence(Classifier):
    """Predicts whether the second text follows the first. It takes `Classifier`'s arguments."""

    task_name = head_name = "next_sentence"
    architecture = "ForPreTraining"
    example_reader = None
    supports_early_exit = False
    signature_inputs: ClassVar = {"serving_default": ["text", "text_pair"]}

    @classmethod
    def read_settings(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        if serialization.get_stored_task_name(checkpoint) == cls.task_name:
            return {"labels": label_names.read_labels(checkpoint)}
        return {"labels": _LABELS[families.get_family(checkpoint.model_type).sentence_task]}
