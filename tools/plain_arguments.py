"""A short cut past Typer's parser, for a command line that is plainly right.

Typer converts values with pydantic, whose import takes longer than loading a model. So the usual command line is read
here, from the same annotations. Anything else, such as `--help`, a mistake or an unusual spelling, is left to Typer,
which therefore writes every message.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from typer import Argument, BadParameter, Option
from typer.models import OptionInfo, ParameterInfo

PLAIN_SPELLINGS = {str: r"(?s)[^\ud800-\udfff]*", int: r"[0-9]{1,18}", float: r"[0-9]{1,18}(\.[0-9]{1,18})?"}
KNOWN_SETTINGS = {"default", "param_decls", "metavar", "help", "callback", "min", "max"}  # of an Option or an Argument


class NotPlain(Exception):
    """The command line needs Typer."""


class Parameter(NamedTuple):
    """An argument or an option of a command, as its annotation declares it."""

    name: str
    type: Any  # of one value
    is_list: bool
    default: Any
    info: ParameterInfo

    @property
    def flags(self) -> list[str]:
        """An option's spellings. An argument has none."""
        if not isinstance(self.info, OptionInfo):
            return []
        # In an annotation, the first spelling lies where a default would.
        declared = [flag for flag in (self.info.default, *(self.info.param_decls or ())) if isinstance(flag, str)]
        return declared or ["--" + self.name.replace("_", "-")]


def plain_arguments(command: Callable[..., object], words: Sequence[str]) -> dict[str, Any] | None:
    """The keywords with which Typer would call `command` for these words, or None if Typer has to be asked."""
    try:
        parameters = [_declared(each) for each in inspect.signature(command).parameters.values()]
        given = _words_by_name(parameters, words)
        return {parameter.name: _value(parameter, given[parameter.name]) for parameter in parameters}
    except (NotPlain, BadParameter):
        return None


def _require(condition: object) -> None:
    if not condition:
        raise NotPlain


def _declared(parameter: inspect.Parameter) -> Parameter:
    """Read `name: Annotated[type, Option(...)] = default`, where the type may be a list, and may allow None."""
    kind, info = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    is_list = get_origin(kind) is list
    if is_list:
        (kind,) = get_args(kind)
    unset = vars(Option() if isinstance(info, OptionInfo) else Argument())
    settings = {name for name, value in vars(info).items() if value != unset[name]}
    _require(settings <= KNOWN_SETTINGS and (kind is bool or kind in PLAIN_SPELLINGS))
    return Parameter(parameter.name, kind, is_list, parameter.default, info)


def _words_by_name(parameters: Sequence[Parameter], words: Sequence[str]) -> dict[str, list[str]]:
    """The words that each parameter was given. Options may stand anywhere, and the other words fill the arguments."""
    options = {flag: parameter for parameter in parameters for flag in parameter.flags}
    arguments = [parameter for parameter in parameters if not parameter.flags]
    given: dict[str, list[str]] = {parameter.name: [] for parameter in parameters}
    remaining = iter(words)
    for word in remaining:
        if not _is_flag(word):
            _require(arguments)
            given[arguments[0].name].append(word)
            if arguments[0].is_list:
                _require(len(arguments) == 1)
            else:
                del arguments[0]
            continue
        flag, equals, value = word.partition("=")
        _require(flag in options and (flag.startswith("--") or not equals))
        if options[flag].type is bool:
            _require(not equals)
        elif not equals:
            value = next(remaining, "--")
            _require(not _is_flag(value))
        given[options[flag].name].append(value)
    return given


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _value(parameter: Parameter, words: Sequence[str]) -> Any:
    """A parameter's value: its words converted, or else its default, after the parameter's own check."""
    value: Any
    if not words:
        _require(parameter.default is not inspect.Parameter.empty)
        value = parameter.default
    elif parameter.is_list:
        value = [_converted(parameter, word) for word in words]
    else:
        _require(len(words) == 1)
        value = True if parameter.type is bool else _converted(parameter, words[0])
    return parameter.info.callback(value) if parameter.info.callback else value


def _converted(parameter: Parameter, word: str) -> Any:
    _require(re.fullmatch(PLAIN_SPELLINGS[parameter.type], word))
    value = parameter.type(word)
    _require(parameter.info.min is None or value >= parameter.info.min)
    _require(parameter.info.max is None or value <= parameter.info.max)
    return value
