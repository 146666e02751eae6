from collections.abc import Iterator
from itertools import islice

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import Class
from gradlint.analysis.data import TENSOR, Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import first_version, made_by
from gradlint.analysis.queries import conversions
from gradlint.analysis.sites import Site
from gradlint.analysis.tables import dtypes, ops
from gradlint.analysis.uses import order
from gradlint.analysis.uses.following import reads
from gradlint.analysis.uses.search import Search, class_of_self
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix

_OTHER_FLOATS = ("double", "half", "bfloat16", "float16", "float64")


class CastDiscarded(Rule):
    """A cast or move of a tensor whose result is dropped.

    ## Why it matters
    A module is converted in place, but a tensor is not: the statement does nothing.

    ## Example
    ```python
    x = torch.randn(3)
    x.double()
    ```

    ## Use instead
    ```python
    x = x.double()
    ```

    ## Silent on
    - Modules, and values that are not known to be tensors.
    - A cast to the dtype that the tensor already has.
    - A notebook cell's last expression, and code that expects an error.
    - A bare `.cpu()` of a tensor that is not used again, which waits for the device.

    ## Fix
    Assigns the result to the same name. Unsafe: the cast then takes effect. Offered where:
    - the name is a variable of this scope, or an attribute that the class itself assigns, and no
      other file reads it or calls the function. A loop's variable must be used later in the loop;
    - the tensor is not known to require grad or to share memory, and its `.grad` is not read;
    - every later use is known to take the new dtype or device. A layer does if its model gets the
      same cast or move, or for `.float()` gets no cast; unknown code and changes in place do not.
    """

    code = "GRD307"
    name = "cast-discarded"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for cast in facts.ops(ops.CASTS | ops.MOVES | {"move"}):
            node, tensor = cast.site.node, cast.operand
            if cast.dropped != cast.site or cast.in_place or cast.context.expects_error:
                continue
            if tensor is None or cast.kind != TENSOR or not _is_surely_a_tensor(tensor):
                continue
            # `.float()` of a float32 tensor gives the tensor itself.
            if cast.op in dtypes.CAST_METHODS and cast.dtype == tensor.dtype:
                continue
            receiver = (
                node.func.value
                if type(node) is cst.Call and type(node.func) is cst.Attribute
                else None
            )
            if receiver is None or (cast.op == "cpu" and tensor.users[-1] is cast):
                continue
            yield self.finding(
                cast.site,
                "the result of this conversion is dropped; a tensor is not converted in place",
                remedy="assign the result",
                fix=_assign(facts, cast, receiver) if cast.site.source is facts.source else None,
            )


def _is_surely_a_tensor(data: Data, depth: int = 4) -> bool:
    """Batches have `size` and an in-place `to` too, and modules have `requires_grad_`."""
    made = made_by(first_version(data), ops.CASTS | ops.MOVES | {"move"})
    made = first_version(made)
    if made.options:
        tensors = (option for option in made.options if type(option) is Data)
        return depth > 0 and all(_is_surely_a_tensor(option, depth - 1) for option in tensors)
    if made.kind != TENSOR and data.op in ("requires_grad", "join"):
        return False
    node = made.site.node
    if type(node) is cst.Param:
        return node.annotation is not None or any(
            u.op in ops.TENSOR_ONLY_METHODS for u in made.users
        )
    return made.op not in ("call", "module", "attribute")


def _assign(facts: Facts, cast: Data, receiver: cst.BaseExpression) -> Fix | None:
    source, name = facts.source, syntax.dotted(receiver)
    if not name or not _is_assignable(facts, receiver):
        return None
    if not all(conversions.can_take_effect(facts, run) for run in facts.runs_of(cast)):
        return None
    edit = editing.insert(source.outer_span(cast.site.node)[0], f"{name} = ")

    function = order.scope_of(source, receiver)

    def read_elsewhere(search: Search) -> Iterator[Site]:
        sites = reads(search, Site(source, receiver))
        yield from (site for site in sites if site.source is not source)
        if type(function) is cst.FunctionDef and function.name.value not in ("forward", "__init__"):
            # Its callers get the converted tensor, and Python calls `__getitem__` unseen.
            if function.name.value.startswith("__"):
                yield Site(source, function)
            callers = search.of_variable(function.name.value, Site(source, function))
            yield from (site for site in callers if site.source is not source)

    fix = vetted(facts, Fix("Assign the result", False, (edit,)), read_elsewhere)
    owner = cast.context.owner.cls if cast.context.owner else None
    if cast.op != "float" or not isinstance(owner, Class):
        return fix
    models = (m for m in facts.modules if m.cls is owner or m.holders)
    if any(holder.conversions for m in models for holder in (m, *m.holders)):
        return None
    return vetted(facts, fix, lambda search: _other_floats(search, owner))


def _other_floats(search: Search, cls: Class) -> Iterator[Site]:
    """A model is taken to be float32 unless another file with its name names another float."""
    for source in islice(search.files(cls.name), 1, None):
        nodes = (node for node in order.parents(source) if type(node) is cst.Attribute)
        yield from (Site(source, node) for node in nodes if node.attr.value in _OTHER_FLOATS)


def _is_assignable(facts: Facts, target: cst.BaseExpression) -> bool:
    source = facts.source
    if type(target) is cst.Name:
        bound = order.binders(source, target.value, order.scope_of(source, target))
        # Assigning to a loop's variable would leave the list as it is.
        loops = [
            node for node in bound if type(node) is cst.For and node in facts.enclosing(target)
        ]
        later = (name for loop in loops for name in syntax.variables(loop))
        is_read = any(
            n.value == target.value and source.span(n) > source.span(target) for n in later
        )
        return bool(bound) and (is_read or not loops)
    cls = class_of_self(source, target.value) if type(target) is cst.Attribute else None
    assigned = (each for node in (syntax.walk(cls) if cls else ()) for each in syntax.targets(node))
    return syntax.dotted(target) in map(syntax.dotted, assigned)
