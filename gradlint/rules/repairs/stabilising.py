"""The fix that replaces the log of a sigmoid or of exponentials by torch's stable function."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import algebra, certainty, saturation
from gradlint.analysis.queries.saturation import Saturated
from gradlint.analysis.torch.flow import viewed, views_of
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.trace.data import GRADIENT, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.rules.repairs import editing, log_softmax, naming
from gradlint.sources.edits import Fix

_STABLE = {
    saturation.SIGMOID: "torch.nn.functional.logsigmoid",
    saturation.COMPLEMENT: "torch.nn.functional.logsigmoid",
    saturation.SOFTPLUS: "torch.nn.functional.softplus",
    saturation.SUM_OF_EXP: "torch.logsumexp",
}
_SUM_OPTIONS = ("", "dim", "axis", "keepdim", "keepdims")


def stabilise(facts: Facts, log: Data, found: Saturated) -> Fix | None:
    source, step = facts.source, found.step
    outer, inner = (editing.editable_call(source, each.arguments) for each in (log, step))
    between = _steps_between(log, found)
    if outer is None or inner is None or between is None or found.form not in _STABLE:
        return None
    if any(each.in_place or each.layer for each in (log, *between, step)):
        return None
    if log.arguments.keywords or step.arguments.keywords or log.op not in ("log", "log1p"):
        return None
    runs = facts.runs_of(log)
    if any(map(log_softmax.relies_on_the_log, runs)) or "#" in source.code(outer):
        return None
    logits = log_softmax.operand_of(facts, step, inner)
    spelling = naming.spell_or_import(facts, _STABLE[found.form], outer)
    if logits is None or spelling is None or not _is_written_out(facts, log, between, step, logits):
        return None
    text = _input(facts, found, logits)
    options = _axes(facts, between[0]) if found.form == saturation.SUM_OF_EXP else ""
    if text is None or options is None:
        return None
    if found.form == saturation.SUM_OF_EXP and not options:
        text, options = f"{_tight(facts, logits, text)}.flatten()", ", 0"
    call = editing.replace(source, outer, f"{spelling[0]}({text}{options})")
    title = f"Use `{_STABLE[found.form].rpartition('.')[2]}`"
    return editing.whole(title, [*spelling[1], call], safe=False)


def _steps_between(log: Data, found: Saturated) -> list[Data] | None:
    """Return the arithmetic from the log down to the sigmoid or exp, if there is nothing else."""
    inner = log.operand
    if inner is None or inner is found.step:
        return None if inner is None else []
    if inner.op == "sum":
        core = inner.operand
    elif log.op == "log1p":
        core = algebra.negated(inner)
    else:
        is_plain = inner.op == "sub" or found.form == saturation.SOFTPLUS
        core = algebra.added_to_one(inner) or algebra.taken_from_one(inner)
        # A tensor of ones may broadcast.
        core = core if is_plain and len(inner.inputs) == 1 else None
    return [inner] if core is found.step else None


def _is_written_out(
    facts: Facts, log: Data, between: list[Data], step: Data, logits: cst.BaseExpression
) -> bool:
    """Whether each step is written inside the last, or the innermost is in a variable."""
    assert type(log.site.node) is cst.Call
    node = log_softmax.operand_of(facts, log, log.site.node)
    for each in between:
        if node is not each.site.node:
            return False
        if type(node) is cst.Call:
            node = log_softmax.operand_of(facts, each, node) if each.op == "sum" else None
        elif type(node) is cst.BinaryOperation:
            one, node = (node.right, node.left) if each.operand is step else (node.left, node.right)
            node = node if type(one) in (cst.Integer, cst.Float) else None
        else:
            node = node.expression if type(node) is cst.UnaryOperation else None
    if node is None or node is step.site.node:
        return node is not None
    return type(node) is cst.Name and log_softmax.can_be_repeated(facts, step, logits, node)


def _input(facts: Facts, found: Saturated, logits: cst.BaseExpression) -> str | None:
    """The stable functions refuse integers, and save their input rather than their result."""
    steps = facts.runs_of(found.step)
    values = [step.operand for step in steps if step.operand is not None]
    if len(values) < len(steps) or any(value.dtype in dtypes.COMPLEX for value in values):
        return None
    text, tight = facts.source.code(logits), _tight(facts, logits, facts.source.code(logits))
    is_float = found.form == saturation.SUM_OF_EXP or all(
        value.flags & GRADIENT or certainty.is_float(facts, value, logits) for value in values
    )
    if found.form == saturation.COMPLEMENT:
        return f"-{tight}" if is_float else f"-1.0 * {tight}"
    if "\n" in text or type(logits) in (cst.NamedExpr, cst.Yield):
        text = tight
    return text if is_float and not any(map(_is_changed, values)) else f"1.0 * {tight}"


def _is_changed(value: Data) -> bool:
    bases = reach([value], lambda each: filter(None, [viewed(each)]))
    return any(
        log_softmax.changes(user) and user.operand is view
        for view in reach(bases, views_of)
        for user in view.users
    )


def _tight(facts: Facts, logits: cst.BaseExpression, text: str) -> str:
    is_whole = text == facts.source.code(logits) and "\n" not in text
    is_atom = type(logits) in (cst.Name, cst.Attribute, cst.Call, cst.Subscript)
    return text if is_whole and is_atom else f"({text})"


def _axes(facts: Facts, total: Data) -> str | None:
    """Return the sum's own arguments, which `logsumexp` takes in the same order."""
    call = total.site.node
    assert type(call) is cst.Call
    is_method = len(total.arguments.positional) > sum(not given.keyword for given in call.args)
    options = call.args if is_method else call.args[1:]
    if any(given.star or syntax.dotted(given.keyword) not in _SUM_OPTIONS for given in options):
        return None
    # `sum` also takes None for all axes.
    axis = total.argument(1, "dim") or total.arguments.keyword("axis")
    written = options[0].value if options else None
    if options and (axis is None or type(written) in (cst.Name, cst.Attribute)):
        runs = facts.runs_of(total)
        given = (run.argument(1, "dim") or run.arguments.keyword("axis") for run in runs)
        if any(algebra.number(each) is None for each in given):
            return None
    return "".join(
        f", {syntax.dotted(given.keyword)}{'=' if given.keyword else ''}"
        + editing.outer_code(facts.source, given.value)
        for given in options
    )
