"""Generates absl flags from config dataclasses, and reads them back."""

from collections.abc import Collection
from typing import Any

from absl import flags

from keras_bert.utils import config_fields

DEFAULT_GROUP = "Options"
_DEFINE_FUNCTIONS: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    tuple: flags.DEFINE_list,
}


def define_flags(
    flag_values: flags.FlagValues,
    config_class: type,
    group: str = DEFAULT_GROUP,
    exclude: Collection[str] = (),
    include: Collection[str] | None = None,
) -> None:
    """Defines a flag for each `define_field` field that `flag_values` does not have yet.

    Args:
        flag_values: The command's flags.
        config_class: A `config_fields.Config` dataclass.
        group: The `--help` heading of the fields that name none. Required fields are listed
            under `ESSENTIAL_GROUP`.
        exclude: The names of fields that get no flag.
        include: The names of the only fields that get a flag. By default, all.
    """
    for field, spec, value_type in config_fields.list_fields(config_class):
        is_selected = field.name not in exclude and (include is None or field.name in include)
        if not is_selected or field.name in flag_values:
            continue
        is_required = field.default is config_fields.REQUIRED
        heading = spec.group or (config_fields.ESSENTIAL_GROUP if is_required else group)
        choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
        _DEFINE_FUNCTIONS[value_type](
            field.name,
            None if is_required else field.default,
            spec.help_text + choices + (" Required." if is_required else ""),
            flag_values=flag_values,
            module_name=heading,
        )
        for alias in spec.aliases:
            flags.DEFINE_alias(alias, field.name, flag_values=flag_values, module_name=heading)


def read_config[ConfigT](options: flags.FlagValues, config_class: type[ConfigT]) -> ConfigT:
    """Returns a validated `config_class` instance with the values of the specified flags."""
    return config_fields.build_configs(get_specified_flags(options, config_class), config_class)[0]


def get_specified_flags(options: flags.FlagValues, *config_classes: type) -> dict[str, Any]:
    """Returns the flags that the user specified, as keyword arguments for a workflow function.

    Args:
        options: The parsed flags.
        *config_classes: The classes whose fields to look up.
    """
    return {
        field.name: options[field.name].value
        for config_class in config_classes
        for field, _, _ in config_fields.list_fields(config_class)
        if field.name in options and options[field.name].present
    }
