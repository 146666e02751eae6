import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import Class
from gradlint.analysis.data import PLACED, TENSOR, TYPED, Data
from gradlint.analysis.facts import Assignment, Facts
from gradlint.analysis.flow import consumers, lineage, made_by
from gradlint.analysis.queries import checks, precision, tolerance
from gradlint.analysis.sites import Site
from gradlint.analysis.tables import ops
from gradlint.analysis.uses import order
from gradlint.analysis.uses.following import member_at
from gradlint.analysis.uses.search import Search
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, registering
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Edit, Fix

# A buffer that is not saved is lost on the meta device, and is missing from `state_dict`.
_MINDS_BUFFERS = re.compile(r"""to_empty\(|skip_init\(|buffers\(|[(=]\s*["']meta["']""")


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
    Unsafe: the tensor now follows the module's dtype and device. Offered where:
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
                    fix=_register(facts, assignment),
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


def _register(facts: Facts, assignment: Assignment) -> Fix | None:
    source, node = assignment.site
    value, target = order.assigned_value(node), next(syntax.targets(node), None)
    if source is not facts.source or value is None or type(target) is not cst.Attribute:
        return None
    if not (registering.can_register(assignment) and registering.has_only_known_bases(assignment)):
        return None
    start, end = source.outer_span(value)
    values = [each.value for each in facts.assignments if each.site == assignment.site]
    if any(
        type(each) is not Data or each.requires_grad or _relies_on_staying(each) for each in values
    ):
        return None
    if "#" in source.text[source.span(node)[0] : start]:
        return None
    opening = f'{source.code(target.value)}.register_buffer("{assignment.name}", '
    edits = (Edit(source.span(node)[0], start, opening), editing.insert(end, ", persistent=False)"))
    fix = Fix("Register it as a buffer", False, edits)
    return vetted(facts, fix, partial(_objections, assignment))


def _relies_on_staying(tensor: Data) -> bool:
    """Whether a use after construction needs it to be float32, or on the CPU."""

    def is_plain(other: Data) -> bool:
        made = made_by(other)
        is_own = made.context.role or _is_in_constructor(made)
        return (
            bool(is_own) and other.kind == TENSOR and other.rank != 0 and not other.flags & PLACED
        )

    def accepts(value: Data, step: Data) -> bool:
        is_strict = step.op in ops.EQUAL_DTYPES | ops.WRITING or tolerance.has_weights(step)
        others = tolerance.other_tensors(value, step)
        # A cast of the result says that the input has another dtype than the model.
        if any(user.op in ops.CASTS for user in consumers(step)):
            return False
        return is_strict and (step.context.for_one_caller or all(o.flags & TYPED for o in others))

    uses = [(tensor, user) for user in consumers(tensor) if not _is_in_constructor(user)]
    own = precision.same_dtype(tensor)
    met = (
        other
        for data in own
        for user in consumers(data)
        if not _is_in_constructor(user)
        for other in tolerance.other_tensors(data, user)
    )
    minding = tolerance.uses_that_mind_the_dtype(uses, accepts)
    # What a script does with the module's results is no use of the attribute.
    minds = any(step.context.func for step in minding)
    return minds or any(is_plain(other) and other not in own for other in met)


def _is_in_constructor(step: Data) -> bool:
    func = step.context.func
    return func is not None and syntax.function_name(func.node) == "__init__"


def _objections(assignment: Assignment, search: Search) -> Iterator[Site]:
    def may_store(target: Site, value: cst.BaseExpression) -> bool:
        source = target.source
        casts = (f"{source.code(target.node)}.{name}" for name in ops.CASTS | ops.MOVES)
        return type(value) is cst.Call and source.code(value.func) in casts

    def may_use(site: Site) -> bool:
        return member_at(site) != "numpy" and not registering.is_elsewhere(assignment, site)

    yield from registering.objections(
        search, assignment, may_store=may_store, may_use=may_use, walks=("script", "trace")
    )
    for source in search.files("", _MINDS_BUFFERS.pattern):
        nodes = (n for n in order.parents(source) if type(n) in (cst.Call, cst.Assign, cst.Param))
        yield from (Site(source, n) for n in nodes if _MINDS_BUFFERS.search(source.code(n)))
