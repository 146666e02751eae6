from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import Class
from gradlint.analysis.data import Data
from gradlint.analysis.facts import Assignment, Facts
from gradlint.analysis.flow import lineage
from gradlint.analysis.queries import (
    checks,
    precision,
)
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
from gradlint.sources.edits import Edit, Fix


class TensorNotRegistered(Rule):
    """A float32 tensor kept as a Module's plain attribute, where forward needs the input's dtype.

    ## Why it matters
    `.double()`, `.half()` and `.to()` convert parameters and buffers only. A plain attribute
    stays float32 on the CPU, so the converted model raises or rounds.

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
    - Uses that promote, as in GRD302.
    - Classes that override `to` or `_apply`.

    ## Fix
    Registers a buffer that is left out of `state_dict`, so that old checkpoints still load.
    Unsafe: the tensor now follows the module's dtype and device.
    """

    code = "GRD304"
    name = "tensor-not-registered"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        reported = set()
        for assignment in facts.assignments:
            value, owner = assignment.value, assignment.owner
            if type(value) is not Data or value.origin is None or assignment.context.role:
                continue
            if not precision.is_default_tensor(value.origin) or _may_be_registered(value):
                continue
            if type(owner.cls) is not Class or owner.cls.manages_its_state:
                continue
            # `self.w = self.w.to(device)` repeats the fault of the line that made `w`.
            fault = (owner, assignment.name, value.origin)
            clash = None if fault in reported else precision.dtype_clash(value)
            if clash is None or clash.step.context.owner is not owner:
                continue
            if not _is_used_through_another(facts, assignment, value, clash.step):
                reported.add(fault)
                yield self.finding(
                    assignment.site,
                    f"`{assignment.name}` is not a buffer, so a cast of the module skips it",
                    remedy=f'use self.register_buffer("{assignment.name}", ...)',
                    evidence=[checks.dtype_evidence(value), clash.evidence],
                    fix=None if value.requires_grad else _register(facts, assignment),
                )


def _may_be_registered(value: Data) -> bool:
    """A value that is computed from a parameter is GRD503's concern."""
    return any(step.op in ("Parameter", "Buffer", "parameter", "buffer") for step in lineage(value))


def _is_used_through_another(facts: Facts, assignment: Assignment, value: Data, use: Data) -> bool:
    """Whether forward uses an attribute that `__init__` computes from this one."""
    later = set(precision.same_dtype(value)[1:]) & set(lineage(use))
    return any(
        other.value in later and other.name != assignment.name and not other.context.role
        for other in facts.assignments
        if type(other.value) is Data and other.owner is assignment.owner
    )


def _follows_module_init(facts: Facts, statement: cst.CSTNode) -> bool:
    """`register_buffer` raises before `Module.__init__` has run."""
    start = facts.source.span(statement)
    around = naming.functions_around(facts, statement)[:1]
    calls = (n for function in around for n in syntax.walk(function) if type(n) is cst.Attribute)
    return all(facts.source.span(n) < start for n in calls if n.attr.value == "__init__")


def _register(facts: Facts, assignment: Assignment) -> Fix | None:
    source, node = assignment.site
    if source is not facts.source or not isinstance(node, cst.Assign | cst.AnnAssign):
        return None
    target, *more = syntax.targets(node)
    if more or node.value is None or not _follows_module_init(facts, node):
        return None
    others = {
        a.site
        for a in facts.assignments
        if a.owner is assignment.owner and a.name == assignment.name
    }
    # A name that is already an attribute cannot be registered.
    if type(target) is not cst.Attribute or len(others) > 1:
        return None
    start, end = source.outer_span(node.value)
    opening = f'{source.code(target.value)}.register_buffer("{assignment.name}", '
    edits = (Edit(source.span(node)[0], start, opening), editing.insert(end, ", persistent=False)"))
    return Fix("Register it as a buffer", False, edits)
