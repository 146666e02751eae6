"""Logarithms of values that round to zero, or overflow, for large input."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.analysis.queries import algebra, backpropagation, searches, supplied
from gradlint.analysis.queries.algebra import RESHAPED
from gradlint.analysis.torch.flow import made_by, only_picks_an_index
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, NUMBER, RAW, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, lineage, reach

SIGMOID, COMPLEMENT, RELU, TANH = "a sigmoid", "1 - sigmoid", "a relu", "1 - tanh²"
SUM_OF_EXP, SOFTPLUS = "a sum of exp", "1 + exp"

_PICKING = RESHAPED | ops.SPLITS | words("getitem gather index_select")
_LINEAR = _PICKING | words("add sub neg sum mean cat stack dropout join")
_DOT_PRODUCTS = words("matmul mm bmm einsum dot")
_UNBOUNDED = words("linear embedding bilinear rsample sample") | ops.CONVOLUTIONS
_SHIFTING = words("max amax min amin maximum minimum logsumexp abs relu where") | ops.CLAMPS
_CATCHING = words("where masked_fill nan_to_num maximum max isinf isfinite") | ops.CLAMPS
_MAX_STEPS = 64


class Saturated(NamedTuple):
    """`step` is the sigmoid, relu, tanh or exp whose result the log is taken of."""

    form: str
    step: Data


def saturated(log: Data) -> Saturated | None:
    if log.operand is None or log.kind in (ARRAY, NUMBER):
        return None
    inner = made_by(log.operand, _PICKING)
    plus: Data | None
    if log.op == "log1p":
        plus, minus = inner, algebra.negated(inner)
    else:
        plus, minus = algebra.added_to_one(inner), algebra.taken_from_one(algebra.unscaled(inner))
        if sigmoid := _sigmoid(inner):
            return Saturated(SIGMOID, sigmoid)
        if inner.op == "where" and (sigmoid := _of_the_label(inner)):
            return Saturated(COMPLEMENT, sigmoid)
        if inner.op == "relu":
            return Saturated(RELU, inner)
        if inner.op in ("sum", "mean") and (exp := _made_with("exp", inner.operand)):
            return Saturated(SUM_OF_EXP, exp)
    if exp := _made_with("exp", plus):
        return Saturated(SOFTPLUS, exp)
    if minus is None:
        return None
    if sigmoid := _sigmoid(made_by(minus, _PICKING)):
        return Saturated(COMPLEMENT, sigmoid)
    tanh = _made_with("tanh", algebra.squared(minus))
    return Saturated(TANH, tanh) if tanh else None


def _made_with(op: str, value: Data | None) -> Data | None:
    made = made_by(value, RESHAPED) if value else None
    return made if made is not None and made.op == op else None


def _sigmoid(step: Data) -> Data | None:
    """Return the sigmoid, or the `exp` in `1 / (1 + exp(-x))`."""
    one, total = algebra.sides(step)
    if step.op == "div" and algebra.number(one) == 1 and type(total) is Data:
        return _made_with("exp", algebra.added_to_one(total))
    made = step.range_origin if step.op == "module" else step
    return made if made is not None and made.op == "sigmoid" else None


def _of_the_label(choice: Data) -> Data | None:
    """Return the sigmoid in `where(label, p, 1 - p)`, unless its own size decides."""
    test, *options = choice.inputs
    for option, other in zip(options, reversed(options), strict=True):
        sigmoid = _sigmoid(made_by(option, _PICKING))
        if sigmoid and algebra.taken_from_one(other) is option:
            return None if sigmoid.operand in list(lineage(test)) else sigmoid
    return None


def matters(facts: Facts, log: Data) -> bool:
    """Whether the log is a part of a loss or of forward code."""
    context = log.context
    if context.no_grad or context.expects_error or only_picks_an_index(log):
        return False
    if context.role or backpropagation.needed_at(log):
        return True
    if searches.is_only_ranked(facts, log):
        return False
    # With no caller in sight, a function that gives a tensor is taken to be a loss.
    results = reach([log], consumers)
    is_logged = any(step.op in ops.TO_PYTHON | ops.DETACHING for step in results)
    entry = context.entry
    return entry is not None and entry.node not in facts.calls_of and not is_logged


def is_in_double(step: Data, log: Data) -> bool:
    """Whether a step and its log run in float64, which saturates far later."""
    is_double = "float64" in (step.dtype, step.operand and step.operand.dtype)
    return is_double and log.dtype in (None, "float64")


def is_handled(found: Saturated, log: Data) -> bool:
    """Whether the code picks another formula for large input, or catches a harmless -inf."""
    if found.form == RELU:
        later = reach([log], lambda d: (u for u in consumers(d) if u.op in _LINEAR | {"mul"}))
        return any(u.op in _CATCHING | {"softmax", "exp"} for d in later for u in consumers(d))
    sources = reach(found.step.inputs[:1], lambda d: d.inputs[:1] if d.op in _LINEAR else ())
    if any(map(_picks_by_size, sources)):
        return True
    return found.form == SOFTPLUS and any(user.op == "where" for user in consumers(log))


def _picks_by_size(step: Data) -> bool:
    """`x[x < 20]`"""
    test = step.argument(1) if step.op == "getitem" else None
    return type(test) is Data and step.operand in list(lineage(test))


def unbounded_source(facts: Facts, found: Saturated) -> Data | None:
    """Return the layer or parameter that lets the input grow."""
    operand = found.step.operand
    if operand is None or (found.form == RELU and operand.range not in (None, RAW)):
        return None
    # Whatever is subtracted before a sum of exponentials may be the maximum.
    linear = _LINEAR - {"sub"} if found.form == SUM_OF_EXP else _LINEAR
    # A relu harms only what is negative, and what is not known may be a probability.
    pending = [(operand, found.form != RELU)]
    for step, may_be_unknown in pending:
        if _is_a_source(facts, step, may_be_unknown):
            return step
        # A product of tensors that are not known may be a cosine, and so may a quotient.
        trusts = may_be_unknown and step.op not in _DOT_PRODUCTS | {"div"} and not _is_summed(step)
        following = ((each, trusts) for each in _operands(facts, step, linear))
        pending += [each for each in following if each not in pending][: _MAX_STEPS - len(pending)]
    return None


def _is_a_source(facts: Facts, step: Data, may_be_unknown: bool) -> bool:
    if step.op in _UNBOUNDED:
        return _takes_any_input(step)
    if step.op in _DOT_PRODUCTS:
        return any(backpropagation.is_a_weight(made_by(each, ops.VIEWS)) for each in step.inputs)
    if step.op == "module":
        return may_be_unknown and step.range in (None, RAW) and not supplied.results_of(facts, step)
    is_open = supplied.is_parameter(step) and not algebra.is_factor(step)
    return may_be_unknown and is_open and not supplied.is_called_here(facts, step)


def _operands(facts: Facts, step: Data, linear: frozenset[str]) -> list[Data]:
    """Return those with which a step grows."""
    tensors = [each for each in step.inputs if not algebra.is_factor(each)]
    if _folds(step):
        return []
    if step.op in _DOT_PRODUCTS | {"mul"} or (step.op == "div" and tensors == [step.operand]):
        return tensors
    if step.op not in linear:
        return supplied.values_for(facts, step) or supplied.results_of(facts, step)
    tensors = tensors[:1] if step.op in _PICKING else tensors
    return [] if any(map(_is_shifted, tensors)) else tensors


def _takes_any_input(layer: Data) -> bool:
    """`F.linear` of unit vectors gives cosines."""
    given = (made_by(each, RESHAPED) for each in layer.inputs)
    return not any(each.op in ("normalize", "div") for each in given) or layer.layer is not None


def _is_summed(step: Data) -> bool:
    """Whether it is the product in `(a * b).sum(-1)`."""
    tensors = [each for each in step.inputs if not algebra.is_factor(each)]
    return step.op == "mul" and len(tensors) > 1 and any(u.op == "sum" for u in consumers(step))


def _is_shifted(operand: Data) -> bool:
    """Whether a term may be the maximum, or another thing that takes the size out of the sum."""

    def before(step: Data) -> tuple[Data, ...]:
        is_plain = step.op in _PICKING | words("detach data item neg mul join")
        return step.inputs if is_plain else ()

    return any(s.op in _SHIFTING or s.op == "call" or _folds(s) for s in reach([operand], before))


def _folds(step: Data) -> bool:
    """`x * (x > 0)` and `x * x.sign()`, which are `relu` and `abs` written out."""
    factors = [algebra.unscaled(algebra.negated(e) or e) for e in step.inputs if step.op == "mul"]
    tests = (each for each in factors if each.op == "sign" or each.op in ops.BOOLEAN)
    return any(test.operand in factors for test in tests)
