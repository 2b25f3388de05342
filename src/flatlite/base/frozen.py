"""Frozen dataclasses that are quick to define, for the classes that every start imports.

`@dataclass(frozen=True)` writes and compiles four methods for each class, which takes most of a millisecond. Here all
the classes share theirs.
"""

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from inspect import Parameter, Signature
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Each subclass behaves as under `@dataclass(frozen=True, eq=False)`: it is immutable, and equal only to itself."""

    _fields: ClassVar[dict[str, Field[Any]]]
    __signature__: ClassVar[Signature]  # what `help` and `inspect` show in place of the shared `__init__`'s

    def __init_subclass__(cls) -> None:
        record: Any = dataclass(cls, init=False, repr=False, eq=False)
        cls._fields = {each.name: each for each in fields(record)}
        if "__init__" not in vars(cls):
            cls.__signature__ = Signature([_parameter(each) for each in cls._fields.values()])

    def __init__(self, /, *values: Any, **named: Any) -> None:
        own = vars(self)
        own.update(zip(self._fields, values, strict=False))
        if len(values) == len(self._fields) and not named:
            return
        for name, declared in list(self._fields.items())[len(values) :]:
            if name in named:
                own[name] = named.pop(name)
            elif declared.default is not MISSING:
                own[name] = declared.default
            elif declared.default_factory is not MISSING:
                own[name] = declared.default_factory()
            else:
                raise TypeError(f"{type(self).__name__}() needs the argument {name!r}")
        if named or len(values) > len(self._fields):
            raise TypeError(f"{type(self).__name__}() takes only {', '.join(self._fields)}, and each of them once")

    def __repr__(self) -> str:
        shown = [f"{name}={getattr(self, name)!r}" for name, declared in self._fields.items() if declared.repr]
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")


def _parameter(declared: Field[Any]) -> Parameter:
    """The constructor's parameter for a field."""
    default = Parameter.empty if declared.default is MISSING else declared.default
    if declared.default_factory is not MISSING:
        default = declared.default_factory()
    return Parameter(declared.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=declared.type)
