from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.classes import Class
from gradlint.analysis.data import alternatives, current, leaves
from gradlint.analysis.facts import Assignment, Facts
from gradlint.analysis.sites import Evidence
from gradlint.analysis.values import UNKNOWN, Instance, Map, Seq
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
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
    Wraps a flat list in `ModuleList`, or a dict with string keys in `ModuleDict`. Unsafe: the
    layers are then trained, and `state_dict` gains keys.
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
    if type(content) is Map and not (content.exact and all(map(_is_a_name, content.entries))):
        return None
    # A list under another name may be filled afterwards.
    if type(value) is cst.Name and leaves(assignment.value) != leaves(content):
        return None
    container = "ModuleDict" if type(content) is Map else "ModuleList"
    spelling = naming.spell_or_import(facts, f"torch.nn.{container}", value)
    if spelling is None:
        return None
    name, imports = spelling
    bare = type(value) is cst.Tuple and not value.lpar
    edits = editing.wrap(facts.source, value, f"{name}({'[' * bare}", f"{']' * bare})")
    return editing.whole(f"Use `{container}`", edits + imports, safe=False)


def _is_a_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier()
