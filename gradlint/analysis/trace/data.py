"""Tensors, arrays and opaque values, as nodes of a graph of what was computed from what."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from gradlint.analysis.trace.values import CONTENT, Const, Instance, Map, Ref, Seq, Value

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from gradlint.analysis.syntax.sites import Site
    from gradlint.analysis.trace.arguments import Arguments
    from gradlint.analysis.trace.conditions import Condition
    from gradlint.analysis.trace.context import Context
    from gradlint.analysis.trace.store import Store

# Kinds. META is a shape, dtype or device; MODULE is an opaque value that is used like one.
OPAQUE, TENSOR, ARRAY, NUMBER, META, MODULE = "opaque", "tensor", "array", "number", "meta", "nn"

# Flags: where a value comes from.
INPUT = 1  # computed from the input or the parameters of forward code
TYPED = 2  # and its dtype follows theirs
PLACED = 4  # and its device follows theirs
GRADIENT = 8  # carries a gradient from a module, a parameter or a grad tensor
MODE = 16  # depends on the training mode
SETTING = 32  # computed from a constructor's arguments
FROM_INPUT = INPUT | TYPED | PLACED

# A rank that is not known, except that it is not 0.
DIMENSIONED = -1

# Ranges of real numbers: from 0 to 1, at most 0, and at least 0.
PROBABILITY, LOG_PROBABILITY, NON_NEGATIVE = "probability", "log_probability", "non_negative"
# What a linear layer or a convolution gives: any real number.
RAW = "raw"

# Where factories put a tensor: the CPU, unless the program sets a default device.
DEFAULT_DEVICE = "default"
LEFT_ON_THE_CPU = (DEFAULT_DEVICE, "cpu")

MAX_NESTING = 6
MAX_LEAVES = 256


class Symbol(NamedTuple):
    """A size that is not known: that of an axis of `source`, or else the number that it is.

    Equal symbols stand for equal sizes. Different ones may do so too.
    """

    source: Data
    axis: int | None = None


Size = int | Symbol
Shape = tuple[Size, ...]


class Data(Value):
    """The result of one operation.

    A change in place makes a new node; all versions of a tensor share a `cell` that holds the
    present one. None in a fact such as `dtype`, `shape` or `range` means unknown.
    """

    __slots__ = (
        "answers",
        "arguments",
        "born",
        "cases",
        "cell",
        "context",
        "defaulted",
        "detail",
        "device",
        "dropped",
        "dtype",
        "extent",
        "flags",
        "has_history",
        "hint",
        "in_place",
        "inputs",
        "kind",
        "layer",
        "op",
        "options",
        "origin",
        "range",
        "range_origin",
        "rank",
        "requires_grad",
        "shape",
        "site",
        "users",
    )

    def __init__(
        self, op: str, kind: str, arguments: Arguments, context: Context, born: int
    ) -> None:
        self.op = op
        self.kind = kind
        # A method's receiver comes first.
        self.arguments = arguments
        self.site = arguments.site
        self.context = context
        self.born = born
        # The operands whose values flow into this one. `users` also has those that only look.
        self.inputs: tuple[Data, ...] = ()
        self.users: list[Data] = []
        self.flags = 0
        self.dtype: str | None = None
        # The operation that decided the dtype, and whether it did so by taking the default.
        self.origin: Data | None = None
        self.defaulted = False
        self.rank: int | None = None
        # If the rank is DIMENSIONED, that of the last axes only. See `shapes.shape_of`.
        self.shape: Shape | None = None
        # For a number that is read from a shape or bounds a range, the size that it is.
        self.extent: Size | None = None
        # A name such as "cpu" or "cuda:1", or the tensor or device that it is with. See `place`.
        self.device: str | Data | None = None
        self.requires_grad: bool | None = None
        # Whether it has a `grad_fn`, if it requires grad. See `leaf`.
        self.has_history: bool | None = None
        self.range: str | None = None
        # The operation that gave the range, such as a softmax.
        self.range_origin: Data | None = None
        self.cell: Store | None = None
        self.in_place = False
        # The expression statement whose value it was.
        self.dropped: Site | None = None
        # The value that it has when parameters keep their defaults.
        self.hint: Const | None = None
        # The alternatives, where branches meet.
        self.options: tuple[Value, ...] = ()
        # The same, each with the condition under which it is chosen, where a test chose.
        self.cases: tuple[tuple[Callable[[], Condition], Value], ...] = ()
        # What the op alone does not say: which attribute, which comparison, which summary.
        self.detail: Hashable = None
        self.layer: Instance | None = None
        # What `graph.nearest` has found from here.
        self.answers: dict[object, Any] | None = None

    def argument(self, index: int, name: str = "") -> Value | None:
        return self.arguments.get(index, name)

    @property
    def operand(self) -> Data | None:
        """The first argument, which for a method is the receiver."""
        first = self.arguments.get(0, "input")
        return first if type(first) is Data else None

    @property
    def place(self) -> str | Data:
        """Its device, or else itself as the symbol for it. Equal places are one device."""
        return self.device or self

    @property
    def leaf(self) -> bool | None:
        """What `is_leaf` gives."""
        if self.requires_grad is False:
            return True
        return None if self.has_history is None else not self.has_history

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The shape, if every size in it is known."""
        known = tuple(size for size in self.shape or () if isinstance(size, int))
        return known if self.shape is not None and len(known) == self.rank else None

    def take_range(self, other: Data) -> None:
        self.range = other.range
        self.range_origin = other.range_origin

    def resemble(self, other: Data) -> None:
        """Take the dtype and shape of `other`, but not its device, history or range."""
        self.dtype = other.dtype
        self.origin = other.origin
        self.rank = other.rank
        self.shape = other.shape

    def decide_dtype(self, dtype: str | None, *, defaulted: bool = False) -> None:
        self.dtype = dtype
        self.origin = self
        self.defaulted = defaulted


_MAY_CHANGE = frozenset((Data, Ref, Seq, Map))


def current(value: Value) -> Value:
    """Return the present version of a tensor, or the present contents of a list or dict."""
    if type(value) is Data:
        return value if value.cell is None else value.cell[CONTENT]
    if type(value) is Ref:
        return value.store[CONTENT]
    return value


def freeze(value: Value) -> Value:
    """Return a snapshot of a value that later changes do not reach."""
    value = current(value)
    if type(value) is Seq or type(value) is Map:
        return _freeze_container(value, [MAX_LEAVES], MAX_NESTING)
    return value


def _freeze_container(value: Value, allowance: list[int], depth: int) -> Value:
    # Lists can hold themselves, or share parts so that a full walk would be exponential.
    value = current(value)
    if type(value) is not Seq and type(value) is not Map:
        return value
    allowance[0] -= 1
    if allowance[0] < 0 or depth == 0:
        return Value()

    if _MAY_CHANGE.isdisjoint(map(type, value.items)):
        return value

    def inner(item: Value) -> Value:
        return item if type(item) is Const else _freeze_container(item, allowance, depth - 1)

    if type(value) is Seq:
        return Seq(value.kind, tuple(map(inner, value.items)), value.exact, value.site)
    assert type(value) is Map
    entries = {key: inner(item) for key, item in value.entries.items()}
    return Map(entries, tuple(map(inner, value.others)), value.exact)


def leaves(value: Value) -> list[Value]:
    """Return the values inside nested containers, or the value itself."""
    value = freeze(value)
    if type(value) is not Seq and type(value) is not Map:
        return [value]
    found: list[Value] = []
    pending: list[Value] = [value]
    while pending:
        item = pending.pop()
        if type(item) is Seq or type(item) is Map:
            pending.extend(reversed(item.items))
        else:
            found.append(item)
    return found


def data_in(value: Value | None) -> list[Data]:
    if value is None:
        return []
    return [leaf for leaf in leaves(value) if type(leaf) is Data]


def tensors_then(snapshot: Value | None) -> list[Data]:
    """Return the tensors in an argument or an event's value, before later changes in place."""
    if type(snapshot) is Seq or type(snapshot) is Map:
        return [each for item in snapshot.items for each in tensors_then(item)]
    return [snapshot] if type(snapshot) is Data else []


def alternatives(value: Value) -> tuple[Value, ...]:
    """Return what a value may be, where branches left a choice."""
    return value.options if type(value) is Data and value.options else (value,)


def instances_in(value: Value, depth: int = MAX_NESTING) -> list[Instance]:
    """Return the instances that a value may be or hold."""
    found: list[Instance] = []
    for leaf in leaves(value):
        if type(leaf) is Instance:
            found.append(leaf)
        elif type(leaf) is Data and depth:
            for option in leaf.options:
                if type(option) is not Data:
                    found.extend(instances_in(option, depth // 2))
    return found


def usual_value(value: Value | None) -> Const | None:
    """Return a constant, or the one that a value is when parameters keep their defaults."""
    if type(value) is Data:
        return value.hint
    return value if type(value) is Const else None
