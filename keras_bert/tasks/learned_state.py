"""Stores what training has learned besides the variables in every Keras weights file."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np

from keras_bert.tasks import label_names
from keras_bert.utils.errors import InputError

_STATE_KEY = "task_state"


class LearnedStateMixin(keras.Model):
    """Makes `load_weights` restore a task as `save_weights` or `ModelCheckpoint` saw it.

    Attributes:
        learned_settings: The names of the attributes that training sets, such as a tuned
            threshold. Their values must be JSON values.
    """

    learned_settings: ClassVar[tuple[str, ...]] = ()

    labels: list[str]
    untrained_head: str | None
    _learned_json = "{}"  # A string, because Keras would track a dict.

    def set_learned_settings(self, values: Mapping[str, Any]) -> None:
        """Adopts those of `values` whose names are in `learned_settings`."""
        learned = {name: values[name] for name in self.learned_settings if name in values}
        for name, value in learned.items():
            setattr(self, name, value)
        self._learned_json = json.dumps(json.loads(self._learned_json) | learned)

    def has_user_setting(self, name: str) -> bool:
        """Returns whether the learned setting `name` has a value that the user chose.

        Any other value was derived from earlier weights or data, so training replaces it.
        """
        return getattr(self, name) not in (None, json.loads(self._learned_json).get(name))

    def describe_outputs(self) -> dict[str, Any]:
        """Returns the JSON values that give the head's weights their meaning."""
        return {"labels": list(self.labels)}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        state = {
            "outputs": self.describe_outputs(),
            "settings": {name: getattr(self, name) for name in self.learned_settings},
            "untrained_head": self.untrained_head,
        }
        store[_STATE_KEY] = np.frombuffer(json.dumps(state).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        values = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if _STATE_KEY in values:  # Format versions 1 and 2 have no state.
            state = json.loads(values.pop(_STATE_KEY).tobytes())
            self._check_same_outputs(state["outputs"])
            self.set_learned_settings(state["settings"])
            self.untrained_head = state["untrained_head"]
        super().load_own_variables(values)

    def _check_same_outputs(self, stored: Mapping[str, Any]) -> None:
        for name, value in self.describe_outputs().items():
            stored_value = stored.get(name, value)
            is_same = label_names.are_same_labels if name == "labels" else operator.eq
            if not is_same(stored_value, value):
                raise InputError(
                    f"The weights were saved with `{name}` {stored_value!r}, but this model has "
                    f"{value!r}: create it with the same `{name}`."
                )
