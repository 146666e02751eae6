"""What the interpreter asks about the library whose use it follows."""

from __future__ import annotations

from typing import Protocol

from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Func, Instance, Seq, Value


class Library(Protocol):
    """An answer of None leaves the matter to Python's own rules."""

    def name(self, dotted: str) -> Value:
        """Return what a dotted name outside the project stands for."""

    def exports(self, module: str, name: str) -> bool:
        """Whether `from module import *` binds a name."""

    def names_a_switch(self, text: str) -> bool:
        """Whether a string or an attribute's name is that of a mode."""

    def is_instance(self, value: Value, kind: Value) -> bool | None: ...

    def are_equal(self, left: Value, right: Value) -> bool | None: ...

    def is_unit_draw(self, value: Value) -> bool:
        """Whether it is a random number that is at least 0 and less than 1."""

    def operate(self, op: str, arguments: Arguments) -> Value:
        """Apply an operator to data. With a trailing underscore, it works in place."""

    def call(self, callee: Name | Instance | Data, arguments: Arguments) -> Value | None: ...

    def call_method(self, receiver: Value, name: str, arguments: Arguments) -> Value | None: ...

    def attribute(self, owner: Class | Instance | Data, name: str, site: Site) -> Value | None:
        """Return an attribute that the project's own code does not define."""

    def assign(self, owner: Instance | Data, name: str, value: Value, site: Site) -> Value | None:
        """Note `owner.name = value`, and return what the attribute then stands for."""

    def items(self, container: Instance) -> Value | None:
        """Return what indexing or iterating an object sees."""

    def add_items(self, container: Instance, items: Seq) -> bool:
        """Put values into an object under no known name, and return whether it takes them."""

    def declared(self, symbol: Data, annotation: str) -> None:
        """Give a parameter's symbol what the last name of its annotation says."""

    def is_a_part(self, default: Value) -> bool:
        """Whether a constructor's default is a building block, which most callers keep."""

    def defined(self, cls: Class) -> None: ...

    def created(self, instance: Instance) -> None: ...

    def escaped(self, value: Instance | Data, site: Site) -> None: ...

    def is_transparent(self, decorator: str) -> bool:
        """Whether a decorator leaves a function's arguments and result as they are."""

    def called(self, func: Func, arguments: Arguments, context: Context | None) -> None:
        """Note a call, and adapt the context that it will run in, if it is followed."""

    def entered(self, manager: Value | str, context: Context) -> None:
        """Adapt a context to the object of a `with`, or to a decorator's name."""
