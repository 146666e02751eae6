"""What an expression holds for every caller, and not only in the run that was analysed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import shapes
from gradlint.analysis.torch.casts import dtype_argument
from gradlint.analysis.torch.flow import same_dtype_users
from gradlint.analysis.torch.tables import dtypes, ops, premises
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import META, TENSOR, Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version, next_versions, reach
from gradlint.sources.source import Source

_OPERATORS = ops.ARITHMETIC | ops.BOOLEAN | {"neg", "matmul", "abs"}
# torch computes their result, or reads their operand.
_KNOWN = ops.TENSOR_METHODS.union(
    ops.MAKERS, ops.EQUAL_DTYPES, ops.JOINING, ops.SPLITS, ops.NORMS, ops.DESCRIPTIONS, ops.COUNTS
).union(_OPERATORS, words("move getitem data where embedding setitem copy"))
_TAKES_ANYTHING = ops.WRAPPERS | ops.CONSTRUCTORS | ops.FACTORIES | words("eq ne")
_TAKES_TENSORS = _KNOWN - _TAKES_ANYTHING
_FOR_ARRAYS_TOO = premises.ARRAY_METHODS | _OPERATORS | {"setitem"}


def is_present(facts: Facts, node: cst.CSTNode, value: Data, name: str = "") -> bool:
    """Whether an expression, or else a variable at that place, is bound and is not None."""
    maker: cst.CSTNode | None = node
    if name := name or (node.value if type(node) is cst.Name else ""):
        binder = order.binding(facts.source, name, node)
        if binder is None or first_version(value).options:
            return False
        if any(_reads(step, used) for used, step in sure_uses(facts, value, node)):
            return True
        maker = order.assigned_value(binder)
    return _is_computed(value) and _is_made_for_every_caller(facts, value, maker, node)


def _is_computed(value: Data) -> bool:
    made = first_version(value)
    if made.op == "getitem":
        # An item of a list may be None.
        has_axes = len(shapes.index_parts(made.argument(1))) > 1
        return has_axes or (made.operand is not None and _is_computed(made.operand))
    return made.op in _KNOWN and not made.options


def _is_made_for_every_caller(
    facts: Facts, value: Data, maker: cst.CSTNode | None, at: cst.CSTNode
) -> bool:
    """A caller's constants decide branches that other callers take the other way."""
    made = first_version(value)
    source, node = made.site
    if source is not facts.source or order.scope_of(source, node) is not order.scope_of(source, at):
        return False
    return node is maker or value.site.node is maker or not made.context.calls


def _reads(step: Data, value: Data) -> bool:
    if step.op in _TAKES_ANYTHING or (step.op not in _KNOWN and not _is_strict_layer(step)):
        return False
    is_written = step.op in ops.WRITING and step.inputs[-1:] == (value,) and step.kind == TENSOR
    return step.operand is value or is_written or step.op in _OPERATORS | ops.JOINING


def _is_strict_layer(step: Data) -> bool:
    return step.layer is not None and step.op in premises.NEEDS_ONE_DTYPE


def come_with_every_call(facts: Facts, site: Site, moments: Sequence[Data | Event]) -> bool:
    """Whether each call of the function around a site had one of these moments.

    A call that had none may have been given another kind of thing, such as a number or a lambda.
    """
    calls = facts.calls_of.get(order.scope_of(*site), ())
    return {call.calls for call in calls} <= {moment.context.calls for moment in moments}


def reads_of(source: Source, attribute: str) -> Iterator[cst.Attribute]:
    """Yield the places that read an attribute of anything, and do not call it."""
    for node, parent in order.parents(source).items():
        if type(node) is not cst.Attribute or node.attr.value != attribute:
            continue
        if getattr(parent, "func", None) is not node and not is_target(source, node):
            yield node


def counts_on(source: Source, attribute: str) -> bool:
    """Whether a file reads an attribute such as `grad`, and never asks if it is None."""
    users = [order.parents(source)[read] for read in reads_of(source, attribute)]
    tests = (user.comparisons[0] for user in users if type(user) is cst.Comparison)
    return bool(users) and not any(syntax.dotted(test.comparator) == "None" for test in tests)


def versions(value: Data) -> Iterator[Data]:
    """Yield a tensor as it is before and after each change in place."""
    return reach([first_version(value)], next_versions)


def runs_with(facts: Facts, step: Data, at: cst.CSTNode) -> bool:
    return step.site.source is facts.source and order.surely_runs(facts.source, step.site.node, at)


def sure_uses(facts: Facts, value: Data, at: cst.CSTNode) -> Iterator[tuple[Data, Data]]:
    """Yield each version of a value, with each use of it that happens whenever `at` runs."""
    return ((v, user) for v in versions(value) for user in v.users if runs_with(facts, user, at))


def is_tensor(facts: Facts, value: Data) -> bool:
    """Whether a value that is present is a tensor, and no array, number, list or batch."""
    made = first_version(value)
    if _is_gradient(facts, made) or (made.kind == TENSOR and _is_made_by_torch(made)):
        return True
    annotation = made.site.node.annotation if type(made.site.node) is cst.Param else None
    is_declared = annotation is not None and made.site.source.code(annotation).endswith("Tensor")
    return _has_axes(value) and (is_declared or _is_no_numpy_array(value))


def _has_axes(value: Data) -> bool:
    users = [user for version in versions(value) for user in version.users]
    is_array = first_version(value).kind == TENSOR or any(map(_takes_axes, users))
    return is_array and not any(user.op in ("isinstance", "from_numpy") for user in users)


def is_numeric(value: Data) -> bool:
    """Whether a value that is present is a tensor, an array or a number."""
    users = (user for version in versions(value) for user in version.users)
    return _has_axes(value) or any(u.op in ops.ARITHMETIC and u.kind == TENSOR for u in users)


def _takes_axes(step: Data) -> bool:
    if step.op == "getitem":
        return len(shapes.index_parts(step.argument(1))) > 1
    if step.op in _OPERATORS:
        return _is_for_tensors_only(step) or step.op == "matmul"
    return step.op in _TAKES_TENSORS and step.kind == TENSOR


def _is_made_by_torch(made: Data) -> bool:
    def operands(step: Data) -> tuple[Data, ...]:
        return step.inputs if step.op in _OPERATORS or step.op in premises.ARRAY_METHODS else ()

    return any(map(_is_for_tensors_only, reach([made], operands)))


def _is_no_numpy_array(value: Data) -> bool:
    def same_kind(data: Data) -> Iterator[Data]:
        users = (user for user in data.users if user.operand is data and user.kind != META)
        return (u for u in users if u.op in premises.ARRAY_METHODS or u.op in ("escape", "neg"))

    for data in reach(versions(value), same_kind):
        for user in data.users:
            if user.operand is data and user.op not in _TAKES_ANYTHING:
                if _is_for_tensors_only(user) or (user.op == "matmul" and user.kind == TENSOR):
                    return True
            # A slice of an array cannot be stored in a tensor.
            elif user.op == "setitem" and user.argument(2) is data and data.rank != 0:
                if any(map(shapes.is_slice, shapes.index_parts(user.argument(1)))):
                    return True
            elif user.op in ops.EQUAL_DTYPES and user.kind == TENSOR:
                return True
    return False


def _is_for_tensors_only(step: Data) -> bool:
    if step.op in ("parameter", "saved", "save_for_backward"):
        return True
    node = step.site.node
    if type(node) is cst.Call and step.op in _TAKES_TENSORS and step.op != "len":
        # A method's receiver is an argument that is not written, unlike in `torch.mean(x)`.
        is_function = len(step.arguments.values()) == len(node.args) and step.arguments.direct
        if type(node.func) is cst.Attribute and (is_function or step.op in _OPERATORS):
            return True
    is_shared = step.op in _FOR_ARRAYS_TOO
    return not is_shared and (step.op in _KNOWN or _is_strict_layer(step))


def _is_gradient(facts: Facts, value: Data) -> bool:
    return any(value in function.incoming for function in facts.functions)


def is_float(facts: Facts, value: Data, at: cst.CSTNode) -> bool:
    """Whether a tensor is neither integer nor bool whenever `at` runs without error."""

    def is_local(step: Data) -> bool:
        source, node = step.site
        return source is facts.source and order.scope_of(source, node) is order.scope_of(source, at)

    def before(step: Data) -> list[Data]:
        passes = step.op in premises.KEEPS_DTYPE or step.op in ops.ARITHMETIC or step.in_place
        return [step.operand] if passes and step.operand and is_local(step) else []

    def needs_floats(step: Data) -> bool:
        return (step.op in premises.NEEDS_FLOATS or _is_strict_layer(step)) and not dtype_argument(
            step
        )

    def gives_floats(step: Data) -> bool:
        is_typed = step.origin is step and step.dtype in dtypes.FLOATS
        return is_typed or needs_floats(step) or step.op in ops.FLOATING or step.op == "embedding"

    if any(
        is_local(s) and (_is_gradient(facts, s) or gives_floats(s)) for s in reach([value], before)
    ):
        return True
    uses = ((d, user) for d in reach(versions(value), same_dtype_users) for user in d.users)
    return any(u.operand is d and needs_floats(u) and runs_with(facts, u, at) for d, u in uses)
