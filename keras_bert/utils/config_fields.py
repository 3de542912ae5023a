"""Dataclass fields that carry their own help text and bounds.

The Python API validates its arguments from these fields, and the commands generate their flags
from them, so each default and bound is written once. Nothing here imports TensorFlow.
"""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
import os
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keras_bert.utils.errors import InputError

REQUIRED: Any = dataclasses.MISSING
ESSENTIAL_GROUP = "Essential"
_ACCEPTED_TYPES: dict[type, Any] = {int: numbers.Integral, float: numbers.Real}


@dataclasses.dataclass(frozen=True)
class FieldSpec:
    """The documentation and constraints of one field. `define_field` describes the attributes."""

    help_text: str
    minimum: float | None = None
    maximum: float | None = None
    above: float | None = None
    below: float | None = None
    choices: Sequence[str] | None = None
    aliases: Sequence[str] = ()
    group: str | None = None


def define_field(default: Any, help_text: str, **constraints: Any) -> Any:
    """Defines a field of a `Config` dataclass.

    The field's annotation must be `str`, `int`, `float`, `bool` or a sequence of `str`,
    optionally with `| None`.

    Args:
        default: The default value, or `REQUIRED`.
        help_text: The flag's description in `--help`.
        **constraints: Inclusive bounds `minimum` and `maximum`, exclusive bounds `above` and
            `below`, the allowed `choices`, other names as `aliases`, and the `group` heading
            under which `--help` lists the flag.

    Returns:
        A `dataclasses.Field`.
    """
    metadata = {FieldSpec: FieldSpec(help_text, **constraints)}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Config:
    """Base class of frozen dataclasses whose `define_field` fields are validated on creation.

    Paths become strings, and sequences become tuples. A comma-separated string is accepted for a
    sequence, as on the command line.
    """

    def __post_init__(self) -> None:
        for field, spec, value_type in list_fields(type(self)):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                value = _convert_value(field.name, value, value_type)
                _check_constraints(field.name, value, spec)
                object.__setattr__(self, field.name, value)


def list_fields(config_class: type) -> list[tuple[dataclasses.Field[Any], FieldSpec, type]]:
    """Returns each `define_field` field with its spec and value type (`tuple` for a sequence)."""
    annotations = typing.get_type_hints(config_class)
    return [
        (field, field.metadata[FieldSpec], _get_value_type(annotations[field.name]))
        for field in dataclasses.fields(config_class)
        if FieldSpec in field.metadata
    ]


def build_configs(arguments: Mapping[str, Any], *config_classes: type) -> list[Any]:
    """Distributes keyword arguments over config classes, by field name or alias.

    Args:
        arguments: Values by name. A name that several classes define goes to each of them.
        *config_classes: `Config` dataclasses.

    Returns:
        One instance of each class, in order.

    Raises:
        InputError: If a name is unknown, a required one is missing, or a value is invalid.
    """
    configs, arguments = [], resolve_aliases(arguments, *config_classes)
    for config_class in config_classes:
        fields = [field for field, _, _ in list_fields(config_class)]
        values = {field.name: arguments[field.name] for field in fields if field.name in arguments}
        for field in fields:
            if field.default is REQUIRED and values.get(field.name) is None:
                raise InputError(f"`{field.name}` is required.")
        configs.append(config_class(**values))
    return configs


def resolve_aliases(arguments: Mapping[str, Any], *config_classes: type) -> dict[str, Any]:
    """Returns `arguments` under the field names of `config_classes`.

    Raises:
        InputError: If a name is unknown, or a field has different values under two names.
    """
    field_names = {
        name: field.name
        for config_class in config_classes
        for field, spec, _ in list_fields(config_class)
        for name in (field.name, *spec.aliases)
    }
    _check_names_known(arguments, field_names)
    resolved: dict[str, Any] = {}
    for name, value in arguments.items():
        field_name = field_names[name]
        if resolved.get(field_name) is None:
            resolved[field_name] = value
        elif value not in (None, resolved[field_name]):
            names = " and ".join(f"`{x}`" for x in arguments if field_names[x] == field_name)
            raise InputError(f"{names} are the same argument: pass only one.")
    return resolved


def select_specified(arguments: Mapping[str, Any], *config_classes: type) -> dict[str, Any]:
    """Returns the `arguments` that request something, under the field names of `config_classes`.

    None requests nothing, and neither does False for a switch that is off by default.
    """
    switches = {f.name for c in config_classes for f, _, _ in list_fields(c) if f.default is False}
    return {
        name: value
        for name, value in resolve_aliases(arguments, *config_classes).items()
        if value is not None and not (value is False and name in switches)
    }


def _check_names_known(names: Collection[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            matches = difflib.get_close_matches(name, known_names, 1)
            suggestion = f" Did you mean `{matches[0]}`?" if matches else ""
            raise InputError(f"Unknown argument `{name}`.{suggestion}")


def _get_value_type(annotation: Any) -> type:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    return tuple if typing.get_origin(annotation) else annotation


def _convert_value(name: str, value: Any, value_type: type) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    is_boolean = isinstance(value, bool)
    if value_type is str and isinstance(value, int) and not is_boolean:
        return str(value)  # A column can be selected by its position.
    if value_type is tuple and isinstance(value, str):
        return tuple(filter(None, map(str.strip, value.split(","))))
    if value_type is tuple and isinstance(value, Collection):
        return tuple(map(str, value))
    accepted_type = _ACCEPTED_TYPES.get(value_type, value_type)
    if not isinstance(value, accepted_type) or is_boolean != (value_type is bool):
        raise InputError(f"`{name}` must be of type {value_type.__name__}; received {value!r}.")
    return value_type(value)


def _check_constraints(name: str, value: Any, spec: FieldSpec) -> None:
    expected = None
    if spec.choices is not None and value not in spec.choices:
        expected = f"one of {', '.join(spec.choices)}"
    elif isinstance(value, float) and not math.isfinite(value):
        expected = "a finite number"
    elif spec.minimum is not None and value < spec.minimum:
        expected = f"at least {spec.minimum}"
    elif spec.maximum is not None and value > spec.maximum:
        expected = f"at most {spec.maximum}"
    elif spec.above is not None and value <= spec.above:
        expected = f"greater than {spec.above}"
    elif spec.below is not None and value >= spec.below:
        expected = f"less than {spec.below}"
    if expected:
        raise InputError(f"`{name}` must be {expected}; received {value!r}.")
