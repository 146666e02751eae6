"""Statements that compute a new tensor and drop it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import testing
from gradlint.analysis.queries import later_uses, spelling, tensors
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, GRADIENT, META, NUMBER, Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import is_constant
from gradlint.sources.source import Source

# They update running statistics or weights, or are called for the error that they may raise.
_WITH_EFFECTS = words(
    "batch_norm instance_norm embedding embedding_bag broadcast_tensors cholesky inverse"
).union(name for name in ops.ROWS if name.startswith("linalg."))
# Their results have the same values, and most ops copy or broadcast by themselves.
_HARMLESS_TO_LOSE = words("contiguous expand expand_as broadcast_to")
_PURE = (
    frozenset(
        op.name for op in ops.COMPUTING if op.results and (not op.draws or op.name in ops.DROPOUTS)
    ).union(["detach"], ops.WRITING - words("setitem copy fill"))
    - _WITH_EFFECTS
)
_TRIAL_WORDS = words("bench benchmark warm warmup profile")
_CLOCKS = ("time.", "timeit.", "torch.cuda.", "torch.profiler.", "torch.utils.benchmark.")
_TIMING = words("time counter monotonic timer timeit synchronize event profile")


class Discard(NamedTuple):
    """`statement` is the dropped expression, and `subject` its spelling of the step's operand."""

    step: Data
    statement: cst.CSTNode
    subject: cst.BaseExpression
    later_reads: list[cst.Name]


def discards(facts: Facts) -> Iterator[Discard]:
    for result in [step for step in facts.operations if step.dropped]:
        if result.dropped != result.site or result.site.source is not facts.source:
            continue
        statement = result.site.node
        steps = [result]
        if type(statement) is cst.IfExp:
            arms = (statement.body, statement.orelse)
            steps = [each for each in result.inputs if each.site.node in arms]
        for step in steps:
            if step.op in _HARMLESS_TO_LOSE:
                continue
            if _is_pure(facts, step) and not _is_only_tried(step, statement):
                yield from _with_subject(step, statement)


def op_of(step: Data) -> str:
    """So many things have an `add` that the analysis leaves it as a call of unknown code."""
    return "add" if step.op == "call" and spelling.method_name(step) == "add" else step.op


def _is_pure(facts: Facts, step: Data) -> bool:
    node = step.site.node
    if op_of(step) != step.op:
        is_method = spelling.receiver(step) is not None
        return is_method and step.operand is not None and tensors.is_tensor(step.operand)
    if step.op not in _PURE or step.layer is not None or type(node) is not cst.Call:
        return False
    if step.in_place or not step.arguments.complete or step.kind in (ARRAY, NUMBER, META):
        return False
    if syntax.dotted(node.func).endswith("_") or spelling.method_name(step).endswith("_"):
        return False
    row = ops.ROWS[step.op]
    position = (
        row.parameters.index("inplace") if "inplace" in row.parameters else len(node.args) + 1
    )
    flag = step.argument(position, "inplace")
    if "out" in step.arguments.keywords or not (flag is None or is_constant(flag, False)):
        return False
    if spelling.receiver(step) is None:
        return step.arguments.direct and not step.arguments.contested
    return step.operand is not None and _is_a_tensors_method(facts, step, step.operand)


def _is_a_tensors_method(facts: Facts, step: Data, receiver: Data) -> bool:
    if tensors.is_tensor(receiver, besides=step):
        return True
    if receiver.flags & GRADIENT and (step.op == "detach" or tensors.takes_only_tensors(step)):
        return True  # it comes out of a model
    # Another class may have a method of that name, which works in place.
    is_telling = tensors.takes_only_tensors(step) and len(step.arguments.values()) > 1
    functions = (n for n in facts.parents if type(n) is cst.FunctionDef)
    return is_telling and all(each.name.value != step.op for each in functions)


def _is_only_tried(step: Data, statement: cst.CSTNode) -> bool:
    """Whether it is run to see that it works, or how long it takes."""
    source, func = step.site.source, step.context.func
    if step.context.expects_error or (func is not None and testing.is_test(func)):
        return True
    around = list(order.enclosing(source, statement))
    if any(type(node) is cst.Try and node.handlers for node in around[:4]):
        return True
    names = (node.name.value for node in around if type(node) is cst.FunctionDef)
    if any(name.startswith("test") or words_in(name) & _TRIAL_WORDS for name in names):
        return True
    return _is_timed(source, around)


def _is_timed(source: Source, around: list[cst.CSTNode]) -> bool:
    """A training loop reads the clock too, but binds variables between its readings."""
    block = next((n for n in around if isinstance(n, cst.IndentedBlock | cst.Module)), source.tree)
    if all(type(each) in (cst.Expr, cst.Pass) for each in syntax.statements(block.body)):
        loop = order.parents(source).get(block)
        if type(loop) is cst.For and _repeats_only(loop):
            return True
        if type(loop) is cst.With and not all(map(_only_sets_grad_mode, loop.items)):
            return True  # a profiler, a timer or a counter of operations
    lines = list(block.body)
    position = next((i for i, line in enumerate(lines) if line in around), 0)
    near = lines[max(position - 1, 0) : position + 2]
    simple = (line for line in near if type(line) is cst.SimpleStatementLine)
    return any(_reads_a_clock(source, line) for line in simple)


def _only_sets_grad_mode(item: cst.WithItem) -> bool:
    return syntax.callee(item.item).endswith(("no_grad", "inference_mode"))


def _repeats_only(loop: cst.For) -> bool:
    counters = {name.value for name in syntax.variables(loop.target)}
    return all(name.value not in counters for name in syntax.variables(loop.body))


def _reads_a_clock(source: Source, node: cst.CSTNode) -> bool:
    calls = (each for each in syntax.walk(node) if type(each) is cst.Call)
    names = (full_name(source, syntax.dotted(call.func)) for call in calls)
    return any(n.startswith(_CLOCKS) and words_in(n.rpartition(".")[2]) & _TIMING for n in names)


def _with_subject(step: Data, statement: cst.CSTNode) -> Iterator[Discard]:
    """A result matters if the code goes on to use the operand, or others hold it."""
    source, first = step.site.source, step.arguments.get(0, "input")
    subject = spelling.operand(step, first) if first and data_in(first) else None
    if subject is None:
        return
    scope = order.scope_of(source, statement)
    roots = later_uses.roots(subject)
    mentions = later_uses.mentions(source, statement, {root.value for root in roots})
    reads = [name for name in mentions if _is_read(source, name)]
    looks_in_place = ops.ROWS[op_of(step)].has_in_place_form or step.op in ops.VIEWS
    binders = (b for root in roots for b in order.binders(source, root.value, scope))
    is_held = "." in syntax.dotted(subject) or any(
        type(binder) in (cst.Param, cst.For) for binder in binders
    )
    # A script that comes from a notebook shows sums and products this way.
    if (reads and (looks_in_place or scope is not source.tree)) or (is_held and looks_in_place):
        yield Discard(step, statement, subject, reads)


def _is_read(source: Source, name: cst.Name) -> bool:
    """Whether a mention does more than show a value."""
    statement = order.statement_of(source, name)
    if type(statement) is not cst.Expr:
        return True
    if type(statement.value) is not cst.Call:
        return type(statement.value) in (cst.Yield, cst.Await)
    last = syntax.dotted(statement.value.func).rpartition(".")[2]
    return last != "print" and not (
        last in _PURE | ops.DESCRIPTIONS and name in later_uses.roots(statement.value)
    )
