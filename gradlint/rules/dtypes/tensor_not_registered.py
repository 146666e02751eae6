from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import checks, circumstances, placement, precision, tensor_code
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.syntax.search import class_of_self
from gradlint.analysis.torch import devices
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import LEFT_ON_THE_CPU, Data, data_in
from gradlint.analysis.trace.facts import Assignment, Facts
from gradlint.analysis.trace.graph import consumers, lineage, reach
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import buffers


class TensorNotRegistered(Rule):
    """A Module's plain tensor attribute, where a method needs the input's dtype or device.

    ## Why it matters
    `.double()`, `.half()` and `.to()` convert parameters and buffers only. A plain attribute
    stays float32 on the CPU, so the converted model raises or rounds. The uses that count are
    those of GRD302 for the dtype, and of GRD303 for the device.

    ## Example
    ```python
    class Rotate(nn.Module):
        def __init__(self):
            super().__init__()
            self.rotation = torch.eye(3)

        def forward(self, points):
            return points @ self.rotation
    ```

    ## Use instead
    ```python
        self.register_buffer("rotation", torch.eye(3), persistent=False)
    ```

    ## Silent on
    - Buffers and parameters, and a cast at the use.
    - For the dtype: uses that promote, and a tensor that is not float32 by default.
    - For the device: 0-dim tensors and indexes in square brackets; a tensor that is made with
      `device=`, moved anywhere, or assigned again outside `__init__`; a default device; a result
      that is moved before it enters a layer.
    - Classes that override `to` or `_apply`.

    ## Fix
    Registers a buffer that is left out of `state_dict`, so that old checkpoints still load.
    Unsafe: the tensor now follows the module's dtype and device. Offered where:
    - the finding is about the dtype;
    - the class derives from `nn.Module` alone, `Module.__init__` has run, and neither the class
      nor a relative has a member of that name;
    - nothing else in the project assigns to the attribute, other than a cast of it;
    - the tensor meets no other plain tensor, and goes neither to NumPy, nor to unknown code, nor
      to another file;
    - the project neither goes through `buffers()` nor uses the meta device or `to_empty`, which
      lose a buffer that is not saved. TorchScript saves it all the same, so no file that names the
      class may script or trace a model.
    """

    code = "GRD304"
    name = "tensor-not-registered"
    opt_in = True

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        reported = set()
        for assignment in facts.assignments:
            value, owner = assignment.value, assignment.owner
            if type(value) is not Data or assignment.context.role:
                continue
            if type(owner.cls) is not Class or owner.cls.manages_its_state:
                continue
            # `self.w = self.w.to(device)` repeats the fault of the line that made `w`.
            fault = (owner, assignment.name, value.origin)
            if fault in reported:
                continue
            change, clash = "cast", _dtype_clash(value)
            if clash is None:
                change, clash = "move", _device_clash(facts, assignment, value)
            if clash is None or clash.step.context.owner is not owner or _may_be_registered(value):
                continue
            if not tensor_code.is_with_a_tensor(facts, clash.step.context, clash):
                continue
            if not _is_used_through_another(facts, assignment, value, clash.step):
                reported.add(fault)
                yield self.finding(
                    assignment.site,
                    f"`{assignment.name}` is not a buffer, so a {change} of the module skips it",
                    remedy=f'use self.register_buffer("{assignment.name}", ...)',
                    evidence=[
                        checks.dtype_evidence(value) if change == "cast" else None,
                        clash.evidence,
                    ],
                    # A moved buffer would break a model that is fed on the CPU.
                    fix=buffers.register(facts, assignment) if change == "cast" else None,
                )


def _dtype_clash(value: Data) -> precision.Clash | None:
    is_default = value.origin is not None and precision.is_default_tensor(value.origin)
    return precision.dtype_clash(value) if is_default else None


def _device_clash(facts: Facts, assignment: Assignment, value: Data) -> precision.Clash | None:
    if value.device not in LEFT_ON_THE_CPU:
        return None
    clash = placement.device_clash(value)
    if clash is None or not clash.step.context.in_tensor_code or facts.sets_default_device:
        return None
    if clash.partner is not None and placement.is_moved_afterwards(clash.step):
        return None  # the input may still be on the CPU
    entry = circumstances.entry_of(clash.step)
    if value.device != "cpu" and circumstances.may_inherit_a_device(
        facts, value.origin or value, entry
    ):
        return None
    # A cache that is rebuilt on the input's device, or a tensor that its class moves by hand.
    return None if _is_placed(value) or _is_assigned_again(assignment) else clash


def _is_placed(value: Data) -> bool:
    """Whether it is on the CPU because the code says so."""
    return any(placement.is_move(step) or devices.given_to(step) for step in lineage(value))


def _is_assigned_again(assignment: Assignment) -> bool:
    """Whether the file stores to an attribute of that name outside the function that made it."""
    source, node = assignment.site
    home = order.scope_of(source, node)
    return any(
        order.scope_of(source, n) is not home
        for n in order.parents(source)
        if any(_may_store(assignment, target) for target in syntax.targets(n))
    )


def _may_store(assignment: Assignment, target: cst.BaseExpression) -> bool:
    """The `self` of another Module, which derives from torch's alone, is another object."""
    if type(target) is not cst.Attribute or target.attr.value != assignment.name:
        return False
    source, cls = assignment.site.source, assignment.owner.cls
    holder = class_of_self(source, target.value)
    if holder is None or type(cls) is not Class or any(c.node is holder for c in cls.lineage):
        return True
    bases = [full_name(source, syntax.dotted(base.value)) for base in holder.bases]
    return bases != ["torch.nn.Module"]


def _may_be_registered(value: Data) -> bool:
    """A value that is computed from a parameter is GRD503's concern."""
    return any(step.op in ("Parameter", "Buffer", "parameter", "buffer") for step in lineage(value))


def _is_used_through_another(facts: Facts, assignment: Assignment, value: Data, use: Data) -> bool:
    """Whether forward uses an attribute that `__init__` computes from this one."""
    earlier = {
        step for given in use.arguments.values() for d in data_in(given) for step in lineage(d)
    }
    later = set(reach(consumers(value), consumers)) & earlier
    return any(
        other.value in later and other.name != assignment.name and not other.context.role
        for other in facts.assignments
        if type(other.value) is Data and other.owner is assignment.owner
    )
