"""Walking the graph of operations by what torch does in each."""

from __future__ import annotations

from collections.abc import Sequence

from gradlint.analysis import syntax
from gradlint.analysis.torch.shapes import is_basic_index
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.premises import KEEPS_DTYPE
from gradlint.analysis.trace.data import TENSOR, Data, data_in
from gradlint.analysis.trace.graph import consumers, first_version, reach
from gradlint.analysis.trace.values import Seq, as_int

# The same numbers come out, though maybe in another shape, dtype or place.
KEEPS_VALUES = ops.VIEWS.union(ops.MOVES, ops.CASTS, ops.WRAPPERS).union(
    ("move", "clone", "detach", "data", "requires_grad", "checked", "saved")
)
_MAY_ALIAS = ops.VIEWS | {"detach", "data"}


def viewed(data: Data) -> Data | None:
    """Return the tensor whose memory this one shares, if it is a view."""
    is_view = data.op == "getitem" and data.kind == TENSOR and is_basic_index(data.argument(1))
    return data.operand if is_view or data.op in _MAY_ALIAS else None


def views_of(data: Data) -> list[Data]:
    return [user for user in data.users if viewed(user) is data]


def same_dtype_users(data: Data) -> list[Data]:
    """Return the operations on a tensor whose result has exactly its dtype."""
    return [user for user in data.users if user.operand is data and user.op in KEEPS_DTYPE]


def recorded_inputs(step: Data) -> list[Data]:
    """Return the inputs that a gradient may go back to, unless the code plainly stops it."""
    if step.op in ("detach", "data", "item"):
        return []
    return [each for each in _picked_from(step) if each.context.records_graph]


def _picked_from(step: Data) -> Sequence[Data]:
    """One item of what may be a tuple does not come from that tuple's other items."""
    whole = step.operand if step.op == "getitem" else None
    index = as_int(step.argument(1)) if whole and whole.options else None
    if whole is None or index is None:
        return step.inputs
    tuples = (each for each in whole.options if type(each) is Seq and each.exact)
    rows = [each.items for each in tuples if -len(each.items) <= index < len(each.items)]
    if not rows:
        return step.inputs
    others = {each for row in rows for item in row for each in data_in(item)}
    kept = [each for each in whole.inputs if each not in others]
    return [*kept, *(each for row in rows for each in data_in(row[index]))]


def is_in_constructor(step: Data) -> bool:
    func = step.context.func
    return func is not None and syntax.function_name(func.node) == "__init__"


def is_alias_of(data: Data, tensor: Data, depth: int = 8) -> bool:
    """Whether, on every path, `data` is `tensor` or a view of it."""
    data = first_version(data)
    while data is not tensor and (base := viewed(data)) is not None:
        data = first_version(base)
    if data is tensor or not data.options or not depth:
        return data is tensor
    return all(type(o) is Data and is_alias_of(o, tensor, depth - 1) for o in data.options)


def only_picks_an_index(data: Data) -> bool:
    """Whether its one use is `argmax` or the like, or a `max` of which only the index is used."""

    def selections(step: Data) -> list[Data]:
        return [u for u in consumers(step) if u.op in ops.SELECTING or u.op in ops.SORTING]

    picking = ops.RANKING | ops.SELECTING | ops.SORTING
    uses = (consumers(step) for step in reach([data], selections))
    return all(users and all(user.op in picking for user in users) for users in uses)


def is_filled_by_a_kernel(data: Data) -> bool:
    """Whether it goes, with other tensors, to unknown code whose result is dropped."""
    return any(u.op == "call" and u.dropped and len(u.inputs) > 1 for u in consumers(data))


def chain(data: Data, through: frozenset[str] = KEEPS_VALUES) -> list[Data]:
    """Return a value and its first operands, back to the first whose op is not in `through`."""
    steps = [data]
    while data.op in through and data.operand is not None:
        data = data.operand
        steps.append(data)
    return steps


def made_by(data: Data, through: frozenset[str] = KEEPS_VALUES) -> Data:
    """Return the operation that computed a tensor's numbers."""
    return chain(data, through)[-1]


def converts_other_types(step: Data) -> bool:
    """Whether its operand's type is tested, as in `if not torch.is_tensor(x): x = tensor(x)`."""
    source = step.operand
    return source is not None and any(user.op == "isinstance" for user in source.users)
