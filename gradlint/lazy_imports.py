"""Submodules that are run when they are first used. One file's check needs few of them."""

import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType

_PUT_OFF: list[ModuleType] = []


def lazy_submodules(package: str) -> Callable[[str], ModuleType]:
    """Return a `__getattr__` for the package, which `from package import module` then calls."""

    def find(name: str) -> ModuleType:
        dotted = f"{package}.{name}"
        if dotted not in sys.modules:
            spec = importlib.util.find_spec(dotted)
            if spec is None or spec.loader is None:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[dotted] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[dotted])
            _PUT_OFF.append(sys.modules[dotted])
        setattr(sys.modules[package], name, sys.modules[dotted])
        return sys.modules[dotted]

    return find


def catch_up() -> None:
    """Run the modules that were put off."""
    while _PUT_OFF:
        vars(_PUT_OFF.pop())
