"""What a `torch.Tensor(...)` holds, and whether its fixed dtype and device can do any harm."""

from __future__ import annotations

from dataclasses import dataclass

from gradlint.analysis.queries import circumstances, precision
from gradlint.analysis.syntax.bindings import imported_callee
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch import effects
from gradlint.analysis.torch.factories import is_uninitialised
from gradlint.analysis.torch.flow import is_filled_by_a_kernel, made_by
from gradlint.analysis.torch.shapes import is_basic_index
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import (
    ARRAY,
    INPUT,
    NUMBER,
    OPAQUE,
    PLACED,
    TENSOR,
    TYPED,
    Data,
    alternatives,
    leaves,
)
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, nearest
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import UNKNOWN, Const, Seq

_TO_PYTHON = ops.TO_PYTHON | {"python.float"}
_TAKES_ANY_DTYPE = precision.MIXING | ops.COMPARISONS
_COMBINING = _TAKES_ANY_DTYPE.union(
    ops.EQUAL_DTYPES,
    ops.WRITING,
    ops.ELEMENTWISE_LOSSES,
    ops.NORMS,
    ops.IN_PLACE_METHODS,
    {"module"},
)


def wraps_a_tensor(made: Data) -> bool:
    """What forward is given, or what follows its dtype outside NumPy, is taken to be one."""
    source = made.argument(0)
    if type(source) is not Data or source.kind not in (TENSOR, OPAQUE):
        return False
    if source.kind == TENSOR or made_by(source, words("getitem attribute")).op == "argument":
        return True
    return bool(source.flags & TYPED) and not holds_input_values(made)


def holds_input_values(made: Data) -> bool:
    """Whether its numbers come out of the input's tensors, unlike lengths or settings."""
    entries = _float_inputs(made)
    return any(e.kind == TENSOR or nearest(e, _float_inputs, _has_left_torch) for e in entries)


def _has_left_torch(step: Data) -> bool:
    return step.kind == ARRAY or (step.op in _TO_PYTHON and bool(_float_inputs(step)))


def _float_inputs(step: Data) -> list[Data]:
    """Return the operands that come from the input, and are not known to be integers."""
    return [i for i in step.inputs if i.flags & INPUT and i.dtype not in dtypes.DISCRETE]


def is_widened(made: Data) -> bool:
    """Whether a later cast goes to a float dtype that may be wider than float32."""
    return bool(nearest(made, precision.keeping_dtype, _is_widened))


def _is_widened(data: Data) -> bool:
    casts = (user for user in consumers(data) if user.op in ops.CASTS)
    return any(cast.dtype == "float64" or cast.flags & TYPED for cast in casts)


def is_kernel_buffer(made: Data) -> bool:
    """Whether unknown code fills it. A compiled kernel may take nothing but float32."""
    steps = precision.keeping_dtype
    return is_uninitialised(made) and bool(nearest(made, steps, is_filled_by_a_kernel))


def is_a_score(made: Data) -> bool:
    """Whether a Module wraps in a list what another library made of its input, as a metric does."""
    source = made.argument(0)
    if type(source) is not Seq or not made.context.in_module_forward:
        return False
    are_unknown = all(type(v) is Data and _is_unknown_result(v) for v in leaves(source))
    return are_unknown and holds_input_values(made)


def _is_unknown_result(data: Data) -> bool:
    return data.kind == OPAQUE and made_by(data, words("getitem")).op == "call"


def harmful_use(made: Data) -> Evidence | None:
    """Return a use in which its fixed dtype or device shows."""
    if clash := precision.dtype_clash(made):
        return clash.evidence
    holds = holds_input_values(made)
    is_moved = bool(nearest(made, _still_fixed, _is_move))
    is_constant = _is_exact(made) and not made.flags & INPUT
    harm = _Harm(holds, is_moved, _is_exact(made), is_constant)
    return nearest(made, _still_fixed, harm)


def waits_for_a_cast(facts: Facts, made: Data) -> bool:
    """Whether a Module places it, so that only its dtype is fixed, and nothing here has another."""
    if not made.context.in_module_forward:
        return False
    is_placed = nearest(made, _still_fixed, _is_move) or _has_a_twin(facts, made)
    return bool(is_placed) and not is_widened(made) and not facts.once(_leaves_float32)


def _has_a_twin(facts: Facts, made: Data) -> bool:
    """Whether a test chooses between this constructor and one for another device."""
    arm = made.context.block.gate
    if type(arm) is not Arm:
        return False
    if circumstances.is_a_dispatch(arm):
        names = [each for each in alternatives(arm.branch.reads) if type(each) is Name]
        return len({".cuda." in each.dotted for each in names}) == 2
    gates = ((each, each.context.block.gate) for each in facts.ops([made.op]))
    twins = (e for e, g in gates if type(g) is Arm and g is not arm and g.branch is arm.branch)
    return any(_is_for_a_gpu(each) != _is_for_a_gpu(made) for each in twins)


def _is_for_a_gpu(made: Data) -> bool:
    return ".cuda." in imported_callee(made.site) or any(map(_is_move, consumers(made)))


def _leaves_float32(facts: Facts) -> bool:
    if facts.gradchecks or any(event.kind == effects.CAST for event in facts.events):
        return True
    others = dtypes.FLOATS - {"float32"}
    return any(step.kind == TENSOR and step.dtype in others for step in facts.operations)


def _is_move(data: Data) -> bool:
    return data.op == "move" or data.op in ops.MOVES


@dataclass(frozen=True)
class _Harm:
    """The test for a harmful use. Constructors that are alike in these ways share its answers."""

    holds_input_values: bool
    is_moved: bool
    is_exact: bool
    is_constant: bool

    def __call__(self, data: Data) -> Evidence | None:
        onward = _still_fixed(data)
        for use in (user for user in consumers(data) if user not in onward):
            if use.op in ops.CASTS and self.holds_input_values:
                return Evidence(use.site, "too late: the digits are gone")
            if use.op == "return":
                if self.is_moved and self.is_constant:
                    continue
                return Evidence(use.site, "it is returned")
            takes_it = use.layer is not None and use.op != "module"
            if (takes_it or _meets_input(use, besides=data)) and self._shows(use):
                return Evidence(use.site, "it meets a tensor that follows the input")
        return None

    def _shows(self, use: Data) -> bool:
        if use.op not in _COMBINING and use.layer is None:
            return False  # unknown code may convert it
        if self.holds_input_values:
            return not (self.is_moved and use.op == "module")
        if use.in_place and use.dtype == "float32":
            return False  # if the receiver's dtype is wrong, that is the fault
        if _is_copy(use):
            return not self.is_exact
        return not (self.is_moved and use.op in _TAKES_ANY_DTYPE)


def _still_fixed(data: Data) -> list[Data]:
    """Return the next steps that have nothing from the input to take a dtype or device from."""
    return [user for user in consumers(data) if _stays_fixed(data, user)]


def _stays_fixed(data: Data, user: Data) -> bool:
    if user.op in ops.ARITHMETIC and not (user.in_place and user.operand is data):
        return not _meets_input(user, besides=data)
    return precision.keeps_dtype(data, user)


def _meets_input(step: Data, besides: Data) -> bool:
    return any(other.flags & (TYPED | PLACED) for other in step.inputs if other is not besides)


def _is_exact(made: Data) -> bool:
    """Whether it holds only plain numbers. An array may have digits that float32 drops."""
    values = [] if is_uninitialised(made) else leaves(made.argument(0) or UNKNOWN)
    return all(type(v) is Const or (type(v) is Data and v.kind == NUMBER) for v in values)


def _is_copy(step: Data) -> bool:
    """These take values of any dtype, on any device. Assignment through a mask does not."""
    return step.op == "copy" or (step.op == "setitem" and is_basic_index(step.argument(1)))
