import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pytest
from absl import flags

from keras_bert import InputError
from keras_bert.commands import console, flag_definitions
from keras_bert.utils.config_fields import REQUIRED, Config, build_configs, define_field


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleConfig(Config):
    rate: float | None = define_field(None, "The rate.", above=0, aliases=["speed"])
    path: str = define_field(REQUIRED, "The path.")
    size: int = define_field(3, "The size.", minimum=1, maximum=9)
    mode: str = define_field("a", "The mode.", choices=["a", "b"])
    names: Sequence[str] = define_field((), "The names.")
    header: bool | None = define_field(None, "The header.")


def parse_flags(*arguments):
    options = flags.FlagValues()
    flag_definitions.define_flags(options, ExampleConfig)
    options(["command", *arguments])
    return options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": 0}, "`rate` must be greater than 0"),
        ({"rate": float("nan")}, "`rate` must be a finite number"),
        ({"size": 0}, "`size` must be at least 1"),
        ({"size": 10}, "`size` must be at most 9"),
        ({"size": 2.5}, "`size` must be of type int"),
        ({"size": True}, "`size` must be of type int"),
        ({"mode": "c"}, "`mode` must be one of a, b"),
        ({"path": None}, "`path` is required"),
        ({"sise": 2}, "Unknown argument `sise`. Did you mean `size`"),
    ],
)
def test_build_configs_names_invalid_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        build_configs({"path": "p"} | arguments, ExampleConfig)


def test_flags_equal_keyword_arguments():
    options = parse_flags("--path=p", "--speed=2", "--names=x,y", "--noheader")
    expected = ExampleConfig(path=Path("p"), rate=2, names=["x", "y"], header=False)
    assert flag_definitions.read_config(options, ExampleConfig) == expected


def test_help_lists_required_flags_first():
    lines = console.format_help("Summary.", parse_flags()).splitlines()
    assert [line for line in lines if line.endswith(":") or "--" in line][:4] == [
        *("Essential:", "  --path", "Options:", "  --rate")
    ]


def test_messages_name_flags_in_commands():
    message = '`rate`, `header=True`, `header=False`, `mode="b"`, `other`'
    actual = console.replace_parameters_with_flags(message, parse_flags())
    assert actual == "--rate, --header, --noheader, --mode=b, `other`"
