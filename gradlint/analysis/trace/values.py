"""What an expression can stand for. Tensors and other opaque data are in `data`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import libcst as cst

    from gradlint.analysis.syntax.sites import Site
    from gradlint.analysis.trace.arguments import Arguments
    from gradlint.analysis.trace.classes import Class
    from gradlint.analysis.trace.context import Context
    from gradlint.analysis.trace.data import Data
    from gradlint.analysis.trace.facts import Assignment, CustomFunction
    from gradlint.analysis.trace.names import Name
    from gradlint.analysis.trace.scopes import Scope
    from gradlint.analysis.trace.store import Store
    from gradlint.sources.source import Source

# Keys for state that is no attribute. They are not identifiers, so no program can name them.
CONTENT = "<content>"
ORIGINAL = "<original>"
CHILDREN = "<children>"
DTYPE = "<dtype>"
TRAINING = "<training>"
SAVED = "<saved>"


class Value:
    """Base of all values. A bare one is unknown."""

    __slots__ = ()


UNKNOWN = Value()


class Const(Value):
    """A number, string, bool or None. `parts` holds the operands of a folded sum."""

    __slots__ = ("parts", "site", "value")

    def __init__(
        self, value: object, site: Site | None = None, parts: tuple[Const, ...] = ()
    ) -> None:
        self.value = value
        self.site = site
        self.parts = parts


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class Seq(Value):
    """A tuple, or the contents of a list. Unless `exact`, items are only the ones seen to go in."""

    __slots__ = ("exact", "items", "kind", "last", "site")

    def __init__(
        self, kind: str, items: tuple[Value, ...], exact: bool = True, site: Site | None = None
    ) -> None:
        self.kind = kind
        self.items = items
        self.exact = exact
        self.site = site
        # The item that surely ends a sequence that is not exact.
        self.last: Value | None = None


class Map(Value):
    """The contents of a dict. `others` are values under keys that are not known."""

    __slots__ = ("entries", "exact", "others")

    def __init__(
        self, entries: dict[object, Value], others: tuple[Value, ...] = (), exact: bool = True
    ) -> None:
        self.entries = entries
        self.others = others
        self.exact = exact

    @property
    def items(self) -> tuple[Value, ...]:
        return (*self.entries.values(), *self.others)


class Ref(Value):
    """A list or dict: its store holds a Seq or a Map."""

    __slots__ = ("escaped", "store")

    def __init__(self, store: Store, content: Seq | Map) -> None:
        store[CONTENT] = content
        self.store = store
        self.escaped = False


class Func(Value):
    """A function or lambda of the project."""

    __slots__ = ("decorators", "node", "owner", "scope", "source")

    def __init__(
        self, node: cst.FunctionDef | cst.Lambda, scope: Scope, owner: Class | None = None
    ) -> None:
        self.node = node
        self.scope = scope
        self.source: Source = scope.source
        self.owner = owner
        self.decorators: frozenset[str] | None = None


class Partial(Value):
    """A callable with leading arguments: a bound method, or `functools.partial`."""

    __slots__ = ("callee", "keywords", "positional")

    def __init__(
        self,
        callee: Value,
        positional: tuple[Value, ...],
        keywords: dict[str, Value] | None = None,
    ) -> None:
        self.callee = callee
        self.positional = positional
        self.keywords = keywords or {}


class Method(Value):
    """A method that the analysis models itself, taken from its receiver but not yet called."""

    __slots__ = ("name", "receiver")

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver = receiver
        self.name = name


class Super(Value):
    """The result of `super()`."""

    __slots__ = ("after", "receiver")

    def __init__(self, after: Class, receiver: Value) -> None:
        self.after = after
        self.receiver = receiver


class Instance(Value):
    """An object of a project class, or a torch layer.

    The fields outside `store` are never rewound: they say what happened on any path.
    """

    __slots__ = (
        "altered",
        "arguments",
        "assigned",
        "built",
        "calls",
        "cls",
        "context",
        "conversions",
        "edition",
        "escaped",
        "function",
        "holders",
        "holds",
        "is_module",
        "methods",
        "returned_by",
        "site",
        "store",
        "symbolic",
    )

    def __init__(
        self, cls: Class | Name, arguments: Arguments, store: Store, context: Context
    ) -> None:
        self.cls = cls
        self.arguments = arguments
        self.site = arguments.site
        self.store = store
        self.context = context
        self.built = False
        self.escaped = False
        self.is_module = False
        # The time from which its constructor's arguments may no longer tell its shapes.
        self.altered: int | None = None
        # Counts the times that a layer of it has been set.
        self.edition = 0
        # Made by the analysis to stand for every instance of its class.
        self.symbolic = False
        # Set on the ctx of a custom Function.
        self.function: CustomFunction | None = None
        # Its parameters and its layers with weights or dropout, once somebody has asked.
        self.holds: list[Instance | Data] | None = None
        # The first call in the checked file whose result it is.
        self.returned_by: Site | None = None
        self.holders: list[Instance] = []
        # The last assignment to each attribute of a Module.
        self.assigned: dict[str, Assignment] = {}
        self.calls: list[Data] = []
        # Where it is cast or moved.
        self.conversions: list[Site] = []
        # The methods called on it; also "weight", once its weights have been touched.
        self.methods: set[str] = set()

    @property
    def is_stateless(self) -> bool:
        """Whether nothing that is done to it later can matter, as with a Function's instance."""
        return getattr(self.cls, "is_function", False)

    @property
    def has_modes(self) -> bool:
        return self.is_module


def is_none(value: Value | None) -> bool:
    return type(value) is Const and value.value is None


def is_constant(value: Value | None, wanted: object) -> bool:
    return type(value) is Const and value.value == wanted


def as_int(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None


def as_number(value: Value | None) -> float | None:
    if type(value) is Const and isinstance(value.value, int | float):
        return value.value
    return None


def as_text(value: Value | None) -> str | None:
    return value.value if type(value) is Const and type(value.value) is str else None
