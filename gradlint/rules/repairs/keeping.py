"""The fix that makes a dropped operation take effect."""

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, spelling, tensors, tolerance
from gradlint.analysis.queries.discards import Discard
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import dtypes, ops, premises
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import DIMENSIONED, META, PROBABILITY, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import attribute_read, first_version, reach
from gradlint.analysis.trace.values import Value, is_none
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Fix

_WITH_NUMBERS = ops.CLAMPS | words("add sub mul div pow")
_LIKE_THE_OPERAND = words("masked_fill index_fill detach").union(
    (name for name in ops.UNARY if ops.ROWS[name].shape == "same"), ops.WRITING, ops.DROPOUTS
)
_NEEDS_INTEGERS = ops.BITWISE | words("embedding one_hot bincount item tolist")
_NEEDS_PROBABILITIES = words("binary_cross_entropy bernoulli")
_OF_LEAVES = words("grad requires_grad is_leaf data")


def keep_result(facts: Facts, discard: Discard) -> Fix | None:
    step, statement, subject, _ = discard
    runs = facts.runs_of(step)
    if type(statement) is not cst.Call or not all(map(_keeps_shape, runs)):
        return None
    if type(subject) is cst.Name and _can_assign(facts, discard, subject, runs):
        edit = editing.insert(facts.source.outer_span(statement)[0], f"{subject.value} = ")
        return Fix("Assign the result", False, (edit,))
    func = statement.func
    is_method = spelling.receiver(step) is not None and ops.ROWS[step.op].has_in_place_form
    if type(func) is not cst.Attribute or not is_method or step.op == "detach":
        return None
    if not all(run.operand is not None and _is_outside_the_graph(run.operand) for run in runs):
        return None
    edit = editing.insert(facts.source.span(func.attr)[1], "_")
    return Fix(f"Use `{func.attr.value}_`", False, (edit,))


def _keeps_shape(step: Data) -> bool:
    # A mask may have more axes than the tensor.
    ranks = {step.rank, step.operand.rank if step.operand else None} - {None, DIMENSIONED}
    if len(ranks) > 1:
        return False
    if step.op in _WITH_NUMBERS:
        return all(is_none(each) or _is_a_number(each) for each in step.arguments.values()[1:])
    return step.op in _LIKE_THE_OPERAND and "dtype" not in step.arguments.keywords


def _is_a_number(value: Value) -> bool:
    """A setting that is never used as a tensor counts as one."""
    if type(value) is not Data or is_scalar(value):
        return is_scalar(value)
    origin = made_by(value, words("neg"))
    return origin.op in ("setting", "attribute") and not tensors.is_tensor(origin)


def _is_outside_the_graph(tensor: Data) -> bool:
    """Whether it is a gradient or a parameter's data: a float that autograd does not watch."""
    owner = made_by(tensor, words("data"))
    if attribute_read(owner) == "grad":
        return True
    source = made_by(first_version(owner), words("getitem"))
    is_listed = source.op == "call" and spelling.method_name(source) == "parameters"
    return tensor.op == "data" and (source.op == "parameter" or is_listed)


def _can_assign(facts: Facts, discard: Discard, name: cst.Name, runs: list[Data]) -> bool:
    source, reads = facts.source, discard.later_reads
    binders = order.binders(source, name.value, order.scope_of(source, name))
    if not binders or any(type(each) in (cst.Global, cst.Nonlocal) for each in binders):
        return False
    # Assigning to a loop's variable would leave the list as it is.
    loops = [each for each in binders if type(each) is cst.For]
    if not any(all(loop in facts.enclosing(read) for loop in loops) for read in reads):
        return False
    members = (facts.parents[read] for read in reads)
    if any(type(each) is cst.Attribute and each.attr.value in _OF_LEAVES for each in members):
        return False
    if discard.step.op == "detach" and any(_may_need_the_graph(facts, read) for read in reads):
        return False
    return all(run.operand is not None and _takes_a_copy(facts, run, run.operand) for run in runs)


def _takes_a_copy(facts: Facts, step: Data, tensor: Data) -> bool:
    """Whether the later uses work with a new tensor in place of this one."""
    made = first_version(tensor)
    is_marked = any(each.op == "requires_grad" for each in certainty.versions(tensor))
    if is_marked or made.op in ("parameter", "Parameter") or (made.requires_grad and made.leaf):
        return False
    later = [user for user in tensor.users[tensor.users.index(step) + 1 :] if user.kind != META]
    views = reach(later, lambda d: d.users if d.op in ops.VIEWS | {"getitem"} else ())
    # Whoever else holds the tensor would no longer see such a change.
    if any(use.in_place or (use.op == "call" and _may_fill(use)) for use in views):
        return False
    stays_in_range = step.range == PROBABILITY or step.op in ops.CLAMPS or step.op == "detach"
    if not stays_in_range and any(use.op in _NEEDS_PROBABILITIES for use in later):
        return False
    if (
        step.op in premises.KEEPS_DTYPE
        or step.op in ops.WRITING
        or step.op in premises.NEEDS_FLOATS
    ):
        return True
    if tensor.dtype is not None:
        return tensor.dtype in dtypes.FLOATS or step.dtype == tensor.dtype
    # An integer tensor would become a float.
    return certainty.is_float(facts, tensor, step.site.node) or not any(
        use.op in _NEEDS_INTEGERS or use.op == "call" or _takes_an_index(use, tensor)
        for use in later
    )


def _may_fill(call: Data) -> bool:
    return call.dropped is not None and not tolerance.is_an_end(call)


def _takes_an_index(step: Data, tensor: Data) -> bool:
    is_indexing = step.op in ops.WRITING | words("getitem gather index_select")
    return (is_indexing or step.op in ops.ELEMENTWISE_LOSSES) and step.operand is not tensor


def _may_need_the_graph(facts: Facts, read: cst.Name) -> bool:
    """A layer's result has a graph of its own, so a later backward still works."""
    call = next((n for n in facts.enclosing(read) if type(n) is cst.Call), None)
    if call is None or syntax.dotted(call.func).endswith((".numpy", ".item", ".tolist")):
        return call is None
    return not any(map(tolerance.has_weights, facts.steps_at(call)))
