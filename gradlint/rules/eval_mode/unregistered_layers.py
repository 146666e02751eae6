from collections.abc import Iterator
from functools import partial

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import Class
from gradlint.analysis.data import alternatives, current
from gradlint.analysis.facts import Assignment, Facts
from gradlint.analysis.names import dotted_name
from gradlint.analysis.pytorch.modules import family
from gradlint.analysis.sites import Evidence, Site
from gradlint.analysis.uses import order
from gradlint.analysis.uses.search import Search
from gradlint.analysis.values import UNKNOWN, Instance, Map, Seq, Value
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming, registering
from gradlint.rules.repairs.containers import ContainerUses, is_a_key
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix


class UnregisteredLayers(Rule):
    """Layers with parameters or dropout that a Module keeps only in a plain list, tuple or dict.

    ## Why it matters
    The module does not know them. `parameters()` leaves them out, so they are never trained, and
    `state_dict()`, `.to()` and `.eval()` pass them by.

    ## Example
    ```python
    self.layers = [nn.Linear(8, 8) for _ in range(depth)]
    ```

    ## Use instead
    ```python
    self.layers = nn.ModuleList([nn.Linear(8, 8) for _ in range(depth)])
    ```

    ## Silent on
    - Layers that are also given to a container or `add_module`, or held as attributes.
    - Modules that the caller hands in, and those whose `parameters()` are asked for directly.
    - A literal list of one module, the usual way to hide it on purpose.
    - Classes that override `parameters`, `to` or `_apply`.

    ## Fix
    Wraps a flat list in `ModuleList`, or a dict in `ModuleDict`. Unsafe: the layers are then
    trained, and `state_dict` gains keys, so old checkpoints need `strict=False`. Offered where:
    - every item is a module that is not lazy, and every key a string that `ModuleDict` takes;
    - `Module.__init__` has run, and neither the class nor a relative has a member of that name;
    - no file that names the class goes through `children()` or `modules()`, or scripts a model;
    - all over the project, the attribute is only iterated, indexed, measured and given more
      modules. `+`, `.get`, another assignment, an optimizer of its own, or a call of unknown code
      with it rules the fix out.
    """

    code = "GRD405"
    name = "unregistered-layers"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for assignment, layers in facts.plain_containers:
            cls, node = assignment.owner.cls, assignment.site.node
            lost = [layer for layer in layers if _is_lost(layer)]
            if not lost or (type(cls) is Class and cls.manages_its_state):
                continue
            if type(cls) is Class and cls.registers_items_of(assignment.name):
                continue
            value = node.value if isinstance(node, cst.Assign | cst.AnnAssign) else None
            if isinstance(value, cst.List | cst.Tuple) and len(value.elements) == 1 == len(layers):
                continue
            yield self.finding(
                assignment.site,
                f"the layers in `{assignment.name}` are not registered with the module",
                remedy="use nn.ModuleList or nn.ModuleDict, which parameters() and .eval() reach",
                evidence=[Evidence(lost[0].site, "held nowhere else")],
                fix=_wrap(facts, assignment, value) if value else None,
            )


def _is_lost(layer: Instance) -> bool:
    # Code that asks for a layer's parameters gives it an optimizer of its own.
    return not layer.holders and not layer.escaped and "parameters" not in layer.methods


def _wrap(facts: Facts, assignment: Assignment, value: cst.BaseExpression) -> Fix | None:
    content = current(assignment.owner.store.get(assignment.name, UNKNOWN))
    if assignment.site.source is not facts.source or not isinstance(content, Seq | Map):
        return None
    options = [option for item in content.items for option in alternatives(item)]
    if not all(type(o) is Instance and o.is_module for o in options):
        return None
    is_dict = type(content) is Map
    if type(content) is Map and not (content.exact and all(map(is_a_key, content.entries))):
        return None
    if not registering.can_register(assignment) or not _is_its_only_name(facts, value):
        return None
    if _is_run_by_a_base(assignment) or not all(
        _may_be_a_child(o, assignment.owner) for o in options
    ):
        return None
    container = "ModuleDict" if is_dict else "ModuleList"
    spelling = naming.spell_or_import(facts, f"torch.nn.{container}", value)
    if spelling is None:
        return None
    name, imports = spelling
    bare = type(value) is cst.Tuple and not value.lpar
    edits = editing.wrap(facts.source, value, f"{name}({'[' * bare}", f"{']' * bare})")
    fix = editing.whole(f"Use `{container}`", edits + imports, safe=False)
    return vetted(facts, fix, partial(_objections, facts, assignment, is_dict))


def _is_its_only_name(facts: Facts, value: cst.BaseExpression) -> bool:
    """The container is copied, so what is added under another name would no longer reach it."""
    if type(value) is not cst.Name:
        return not isinstance(value, cst.Attribute | cst.Subscript)
    source, scope = facts.source, order.scope_of(facts.source, value)
    bound = [n for n in order.binders(source, value.value, scope) if type(n) is not cst.AugAssign]
    made = order.assigned_value(bound[0]) if len(bound) == 1 else None
    mentions = [name for name in syntax.variables(scope) if name.value == value.value]
    is_last = max(mentions, key=source.span) is value
    is_last = is_last and all(order.scope_of(source, name) is scope for name in mentions)
    if made is None or isinstance(made, cst.Name | cst.Attribute | cst.Subscript):
        return False
    return is_last and not order.loops_around(source, value, but_not=made)


def _is_run_by_a_base(assignment: Assignment) -> bool:
    """A Sequential would call the new child."""
    cls = assignment.owner.cls
    base = cls.torch_base if isinstance(cls, Class) else cls
    return base is not None and base.last != "Module"


def _may_be_a_child(layer: Value, owner: Instance) -> bool:
    """A layer that holds its parent would close a cycle, and lazy parameters refuse most uses."""
    assert type(layer) is Instance
    holds_parent = owner in layer.arguments.values() or owner in layer.store.values()
    return not holds_parent and not any(".Lazy" in dotted_name(each.cls) for each in family(layer))


def _objections(
    facts: Facts, assignment: Assignment, is_dict: bool, search: Search
) -> Iterator[Site]:
    return registering.objections(
        search,
        assignment,
        may_store=lambda _, value: syntax.dotted(value) == "None",
        may_use=ContainerUses(facts, search, assignment, is_dict).allows,
        walks=("children", "named_children", "_modules", "modules", "named_modules", "script"),
    )
