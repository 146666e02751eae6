"""libcst's node classes without the methods that `dataclass` would compile for them.

Compiling those is most of the time that importing libcst takes, and a frozen class sets each field
through a call. This module does not import libcst, so that it can come first.
"""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

_DATACLASS: Any = dataclasses.dataclass
_NOT_GIVEN = object()
_ONLY_EXPORTED = (
    *("libcst.helpers", "libcst.metadata.base_provider", "libcst.metadata.wrapper"),
    *("libcst._parser.entrypoints", "libcst._parser.types.config"),
)


def import_libcst() -> None:
    """Its nodes are then neither frozen nor validated. Only for a process that is all ours."""
    vars(dataclasses)["dataclass"] = _dataclass
    sys.modules.update({name: _LeftOut(name) for name in _ONLY_EXPORTED})
    try:
        importlib.import_module("libcst")
    finally:
        dataclasses.dataclass = _DATACLASS
        for name in _ONLY_EXPORTED:
            del sys.modules[name]


class _LeftOut(ModuleType):
    """Stands in for a module whose names libcst only passes on, and gradlint never uses."""

    def __getattr__(self, name: str) -> None:
        return None


def _dataclass(cls: type | None = None, /, **options: Any) -> Any:
    def decorate(cls: Any) -> Any:
        if not any(base.__name__ == "CSTNode" for base in cls.__mro__):
            return _DATACLASS(cls, **options)
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature
        cls.__init__ = first_init
        # libcst has them do the same in Python.
        cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__
        return _DATACLASS(cls, init=False, repr=False, eq=False)

    return decorate(cls) if cls else decorate


def first_init(node: Any, *values: Any, **named: Any) -> None:
    """Gives the node's class its `plain_init`. Most files use few of the classes."""
    cls: Any = type(node)
    cls.__init__ = plain_init(cls)
    cls.__init__(node, *values, **named)


@cache
def plain_init(cls: type[Any]) -> Callable[..., None]:
    """An `__init__` that only assigns the fields."""
    known: dict[str, Any] = {"not_given": _NOT_GIVEN}
    parameters, lines = ["self"], []
    for field in dataclasses.fields(cls):
        parameter = value = name = field.name
        if field.default_factory is not dataclasses.MISSING:
            known[f"new_{name}"] = field.default_factory
            parameter, value = (
                f"{name}=not_given",
                f"new_{name}() if {name} is not_given else {name}",
            )
        elif field.default is not dataclasses.MISSING:
            known[f"usual_{name}"] = field.default
            parameter = f"{name}=usual_{name}"
        parameters.append(parameter)
        lines.append(f"self.{name} = {value}")
    exec(f"def init({', '.join(parameters)}): {'; '.join(lines) or 'pass'}", known)
    init: Callable[..., None] = known["init"]
    return init
