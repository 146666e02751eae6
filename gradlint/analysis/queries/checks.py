"""What a gradcheck checks, and how it is tuned."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis import syntax
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables import dtypes, layers, ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import TENSOR, TYPED, Data
from gradlint.analysis.trace.facts import Facts, Gradcheck
from gradlint.analysis.trace.values import Value, as_number, is_constant

DEFAULTS = {"eps": 1e-6, "atol": 1e-5}
KEYWORDS = words(
    """func inputs grad_outputs eps atol rtol raise_exception nondet_tol check_undefined_grad
    check_grad_dtypes check_batched_grad check_batched_forward_grad check_forward_ad
    check_backward_ad fast_mode masked gen_non_contig_grad_outputs check_fwd_over_rev
    check_rev_over_rev check_sparse_nnz"""
)
_REJECTS_MIXED = ops.EQUAL_DTYPES.union(ops.NORMS, layers.WEIGHTED_LOSSES).union(
    ("rnn", "multi_head_attention", "transformer", "prelu")
)


def meant_to_pass(facts: Facts) -> Iterator[Gradcheck]:
    return (check for check in meant_to_run(facts) if not may_be_meant_to_fail(check))


def meant_to_run(facts: Facts) -> Iterator[Gradcheck]:
    """Yield the checks, except those that a test expects to raise and those of other libraries."""
    for check in facts.gradchecks:
        call = check.call
        if not call.context.expects_error and call.arguments.keywords.keys() <= KEYWORDS:
            yield check


def may_be_meant_to_fail(check: Gradcheck) -> bool:
    """Whether the result is asserted to be False."""
    negations = (user for user in check.call.users if user.op == "not")
    denied = any(user.op == "assert" for negation in negations for user in negation.users)
    callees = (syntax.callee(user.site.node) for user in check.call.users)
    return denied or any(callee.endswith("assertFalse") for callee in callees)


def raises(check: Gradcheck) -> bool:
    return not is_constant(check.call.arguments.keyword("raise_exception"), False)


def setting(check: Gradcheck, name: str) -> float | None:
    """Return `eps` or `atol`, or None if it is not known."""
    arguments = check.call.arguments
    # Old code passes them by position.
    position = 2 + (check.call.op == "gradgradcheck") + list(DEFAULTS).index(name)
    given = arguments.get(position, name)
    return DEFAULTS[name] if given is None else as_number(given)


def is_tuned_for_float32(check: Gradcheck) -> bool:
    eps, atol = setting(check, "eps"), setting(check, "atol")
    if eps is None or eps >= 1e-2 or (eps >= 1e-3 and (atol is None or atol >= 1e-3)):
        return True
    # A tolerance so wide that it covers the rounding noise.
    return atol is not None and atol >= 0.1 and eps * atol >= 1e-6


def tensors(check: Gradcheck) -> list[Data]:
    return [v for v in check.inputs.items if type(v) is Data and v.kind == TENSOR]


def imprecise_inputs(check: Gradcheck) -> list[Data]:
    """Return the checked inputs whose dtype is too coarse for the check."""
    coarse = dtypes.LOW_PRECISION
    if is_tuned_for_float32(check):
        coarse -= {"float32", "complex64"}
    return [data for data in tensors(check) if data.requires_grad and data.dtype in coarse]


def float32_weights(check: Gradcheck) -> list[tuple[Data, Data]]:
    """Return each step that would reject a float64 input, with its float32 weight."""
    found = []
    for step in check.certain:
        if step.op in _REJECTS_MIXED and step.op not in layers.ACCEPTS_ANY_FLOAT:
            weights = [w for w in step.inputs if w.dtype == "float32" and is_weight(w)]
            if weights and any(operand.flags & TYPED for operand in step.inputs):
                found.append((step, weights[0]))
    return found


def mixed_operands(check: Gradcheck) -> list[Data]:
    """Return the float32 tensors that would raise on meeting a float64 input."""
    steps = (step for step in check.trace if step.op in _REJECTS_MIXED)
    operands = (operand for step in steps for operand in step.inputs)
    return [data for data in operands if data.dtype == "float32" and not data.flags & TYPED]


def is_weight(data: Data) -> bool:
    while data.op in ops.VIEWS and data.operand is not None:
        data = data.operand
    return data.op in ("parameter", "buffer") and data.layer is not None


def dtype_evidence(data: Value | None) -> Evidence | None:
    """Point at the place that decided a dtype."""
    if type(data) is not Data or data.origin is None or data.dtype is None:
        return None
    reason = ", the default dtype" if data.origin.defaulted else " from here"
    return Evidence(data.origin.site, f"{data.dtype}{reason}")
