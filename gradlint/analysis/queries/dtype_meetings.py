"""Steps that a program gives dtypes which torch rejects, or silently rounds."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gradlint.analysis.queries import checks, circumstances, half, precision, whole_run
from gradlint.analysis.queries.typing_of_runs import Typed, Typing
from gradlint.analysis.queries.whole_run import Side, Use
from gradlint.analysis.torch import casts, parameters
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.context import FUNCTION_BACKWARD
from gradlint.analysis.trace.data import ARRAY, OPAQUE, TENSOR, TYPED, Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, reach
from gradlint.analysis.trace.values import Instance

# What a step does with the dtype that it is given.
MIXED, NO_FLOAT, NO_INDEX = "mixed", "no float", "no index"
ROUNDED, OUTSIDE_HALF = "rounded", "outside half"

_NEEDING_FLOATS = words("mean std var norm softmax log_softmax")
_BINARY_LOSSES = words("binary_cross_entropy binary_cross_entropy_with_logits")
_CLASS_LOSSES = words("cross_entropy nll_loss")
# The table compares float32 with float64. These refuse any two dtypes.
_STRICT = ops.CONVOLUTIONS | words(
    """linear matmul mm bmm mv dot addmm baddbmm einsum prelu rnn transformer multi_head_attention
    scaled_dot_product_attention binary_cross_entropy"""
)
_TAKING_INDEXES = words("embedding embedding_bag")
_MAY_MEET = ops.EQUAL_DTYPES.union(_STRICT, _NEEDING_FLOATS, _BINARY_LOSSES, _CLASS_LOSSES)
_MAY_MEET |= _TAKING_INDEXES


class Mismatch(NamedTuple):
    """`wrong` has `dtype`, where `other`, or else the step itself, wants `wanted`."""

    how: str
    use: Use
    wrong: Side
    dtype: str
    other: Side | None
    wanted: str


def mismatches(facts: Facts) -> list[Mismatch]:
    # Without a deep run nothing is known of a layer's weights.
    if not facts.events and not facts.gradchecks and not any(map(_may_raise, facts.ops(_MAY_MEET))):
        return []
    finder = _Finder(facts)
    finder.go_through_the_file()
    certain = (each for each in finder.found if _is_for_any_choice(each, finder.found))
    return [*certain, *_in_backwards(facts)]


def is_an_echo(fault: Mismatch, every: list[Mismatch]) -> bool:
    """Whether the run has already ended at an error that the same cast would mend."""
    return any(
        each.how != ROUNDED
        and (each.wrong.cause, each.wanted) == (fault.wrong.cause, fault.wanted)
        and whole_run.surely_precedes(each.use, fault.use)
        for each in takewhile(lambda each: each is not fault, every)
    )


def _is_for_any_choice(fault: Mismatch, every: list[Mismatch]) -> bool:
    """A program that chooses among losses or models may prepare its data to suit."""
    own = circumstances.dispatches(fault.wrong.cause.context)
    for arm in circumstances.dispatches(fault.use.moment.context):
        arms = (a for each in every for a in circumstances.dispatches(each.use.moment.context))
        faulty = {each for each in arms if each.branch is arm.branch}
        if arm not in own and len(faulty) < max(len(circumstances.candidates(arm)), 1):
            return False
    return True


def _may_raise(step: Data) -> bool:
    found = {each.dtype for each in step.inputs if each.kind == TENSOR} - {None}
    if step.op in _CLASS_LOSSES:
        return getattr(step.argument(1, "target"), "dtype", None) not in (None, "int64")
    if step.op in _TAKING_INDEXES:
        return getattr(step.operand, "dtype", None) in dtypes.FLOATS
    return len(found) > 1 or not found.isdisjoint(dtypes.DISCRETE)


class _Finder(Typing):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.found: list[Mismatch] = []
        self._checked = {step for check in checks.meant_to_pass(facts) for step in check.trace}

    def work_out(self, use: Use) -> Typed | None:
        step = use.step
        layer = whole_run.layer_called(step)
        is_judged = step in self._checked or not step.context.traced
        fault = self._fault(use, layer) if is_judged else None
        if fault is not None and not any(context.autocast for context in use.contexts):
            sides = (side for side in (fault.wrong, fault.other) if side)
            if not _may_be_autocast(fault) and self.is_sure(use, sides):
                self.found.append(fault)
            return None
        if layer is None or step.context.traced or any(c.autocast for c in use.contexts):
            return super().work_out(use)
        if step.op in ops.NORMS or step.op == "module":
            return self.of(step.operand) if step.op != "module" else None
        return self.of_layer(layer, use)

    def _fault(self, use: Use, layer: Instance | None) -> Mismatch | None:
        step = use.step
        if step.op in _TAKING_INDEXES:
            return self._unless(use, step.operand, NO_INDEX, "int64", dtypes.FLOATS)
        if layer is not None and step.op not in (*_BINARY_LOSSES, *_CLASS_LOSSES, "rms_norm"):
            return self._in_layer(use, layer) or self._among(use, whole_run.inputs_of_layer(step))
        if step.op in _CLASS_LOSSES:
            return self._in_class_loss(use)
        if step.op in _BINARY_LOSSES:
            target = step.argument(1, "target")
            if fault := self._unless(use, target, NO_FLOAT, "float32", dtypes.DISCRETE):
                return fault
        if step.op in _NEEDING_FLOATS and not _is_given_a_dtype(step):
            return self._unless(use, step.operand, NO_FLOAT, "float32", dtypes.DISCRETE)
        operands = parameters.needing_one_dtype(step)
        return self._among(use, operands) or self._rounding(use) or self._outside_half(use)

    def _tensor(self, value: object, use: Use) -> Typed | None:
        is_tensor = type(value) is Data and value.kind != ARRAY
        found = self.at_use(value, use) if type(value) is Data and is_tensor else None
        # What compares values that are not known need not give a tensor.
        cause = found.cause if found else None
        is_unsure = type(cause) is Data and cause.kind == OPAQUE and cause.op != "getitem"
        return None if is_unsure else found

    def _unless(
        self, use: Use, value: object, how: str, wanted: str, refused: frozenset[str]
    ) -> Mismatch | None:
        found = self._tensor(value, use)
        if found is None or found.dtype not in refused or type(value) is not Data:
            return None
        return Mismatch(how, use, Side(value, found.cause), found.dtype, None, wanted)

    def _in_layer(self, use: Use, layer: Instance) -> Mismatch | None:
        step = use.step
        if step.op == "module":
            return None
        if step.context.traced:
            # Weights that are still float32 are GRD102's concern.
            weight = self.of(step.arguments.keywords.get("weight"))
            own = weight if weight and weight.dtype == "float64" else None
        else:
            own = self.of_layer(layer, use)
        for tensor in whole_run.inputs_of_layer(step):
            wanted = own.dtype if own else "float32"
            if fault := self._unless(use, tensor, NO_FLOAT, wanted, dtypes.DISCRETE):
                return fault
            given = self._tensor(tensor, use)
            if own and given and _are_refused(step, given, own) and not _is_checked(tensor):
                wrong, other = Side(tensor, given.cause), Side(layer, own.cause)
                return Mismatch(MIXED, use, wrong, given.dtype, other, own.dtype)
        return None

    def _in_class_loss(self, use: Use) -> Mismatch | None:
        step = use.step
        scores, target = step.operand, step.argument(1, "target")
        refused = dtypes.DISCRETE - {"int64", "uint8"}
        ranks = (getattr(scores, "rank", None), getattr(target, "rank", None))
        # Floats are class probabilities if they have the scores' shape.
        are_indexes = min(rank or 0 for rank in ranks) > 0 and ranks[0] != ranks[1]
        if step.op == "nll_loss" or are_indexes:
            refused |= dtypes.FLOATS
        return self._unless(use, target, NO_INDEX, "int64", refused)

    def _among(self, use: Use, tensors: list[Data]) -> Mismatch | None:
        typed = [(each, found) for each in tensors if (found := self._tensor(each, use))]
        if use.step.context.traced:
            typed = [(each, found) for each, found in typed if not checks.is_weight(each)]
        typed.sort(key=lambda pair: _how_deliberate(pair[1]))
        for tensor, found in typed[1:]:
            wrong, given = typed[0]
            if _are_refused(use.step, given, found) and not _is_checked(wrong):
                sides = Side(wrong, given.cause), Side(tensor, found.cause)
                return Mismatch(MIXED, use, sides[0], given.dtype, sides[1], found.dtype)
        return None

    def _rounding(self, use: Use) -> Mismatch | None:
        """Find float64 from a cast model or a gradcheck, which forward code keeps in float32."""
        step = use.step
        is_kept = step.in_place or step.op in ops.WRITING or step.op in ops.ARITHMETIC
        if not is_kept or not step.context.role or step.dtype != "float32":
            return None
        typed = {each: found for each in step.inputs if (found := self.at_use(each, use))}
        buffers = (each for each, found in typed.items() if _is_default(found) and each.rank)
        wide = (each for each, found in typed.items() if found.dtype == "float64")
        buffer = next((each for each in buffers if typed[each].cause.context.role), None)
        given = next((e for e in wide if _is_checked(e) or type(typed[e].cause) is Event), None)
        if buffer is None or given is None or not _is_computed_with(step):
            return None
        sides = Side(buffer, typed[buffer].cause), Side(given, typed[given].cause)
        return Mismatch(ROUNDED, use, sides[0], "float32", sides[1], "float64")

    def _outside_half(self, use: Use) -> Mismatch | None:
        lost = half.lost_constant(use.step)
        found = self._tensor(lost.tensor, use) if lost else None
        if lost is None or found is None or found.dtype != "float16":
            return None
        side = Side(lost.tensor, found.cause)
        return Mismatch(OUTSIDE_HALF, use, Side(lost.tensor, use.step), "float16", side, "float32")


def _may_be_autocast(fault: Mismatch) -> bool:
    """Libraries and programs have many wrappers for it, such as `accelerator.autocast()`."""
    has_halves = not {fault.dtype, fault.wanted}.isdisjoint(("float16", "bfloat16"))
    is_managed = any(map(circumstances.is_managed, fault.use.contexts))
    return fault.how == MIXED and has_halves and is_managed


def _is_given_a_dtype(step: Data) -> bool:
    return casts.dtype_argument(step) is not None


def _is_default(found: Typed) -> bool:
    return type(found.cause) is Data and precision.is_default_tensor(found.cause)


def _how_deliberate(found: Typed) -> tuple[bool, ...]:
    """To change first is what is no float, a model's own factory, or has the default dtype."""
    is_own = type(found.cause) is Data and found.cause.op in ops.MAKERS and found.cause.context.role
    return found.dtype in dtypes.FLOATS, not is_own, not _is_default(found)


def _is_checked(tensor: Data) -> bool:
    """Whether its dtype follows that of a gradcheck's input, which is GRD101's concern."""
    return tensor.context.traced and bool(tensor.flags & TYPED)


def _are_refused(step: Data, first: Typed, second: Typed) -> bool:
    pair = {first.dtype, second.dtype}
    if len(pair) == 1 or pair & dtypes.COMPLEX:
        return False
    return step.op in _STRICT or pair == {"float32", "float64"}


def _is_computed_with(step: Data) -> bool:
    """Whether the numbers go on to the forward's result, and are not only kept or compared."""

    def with_digits(data: Data) -> list[Data]:
        return [u for u in consumers(data) if u.dtype not in dtypes.DISCRETE and u.op != "detach"]

    return any(each.op == "return" or not each.context.role for each in reach([step], with_digits))


def _in_backwards(facts: Facts) -> Iterator[Mismatch]:
    """Yield what raises in the backward of a Function that is checked in float64."""
    applied = {use.arguments.site: use.function for use in facts.function_uses}
    for check in checks.meant_to_pass(facts):
        for call in (step for step in check.certain if step.op == "apply"):
            wide = next((each for each in call.inputs if each.dtype == "float64"), None)
            steps = applied[call.site].trace if wide and _is_checked(wide) else ()
            for made in filter(precision.is_default_tensor, steps):
                is_in_backward = made.context.role == FUNCTION_BACKWARD
                clash = precision.dtype_clash(made) if is_in_backward else None
                if wide and clash and clash.partner and parameters.needing_one_dtype(clash.step):
                    other = Side(clash.partner, wide.origin or wide)
                    use = Use(clash.step, (call,))
                    yield Mismatch(MIXED, use, Side(made, made), "float32", other, "float64")
