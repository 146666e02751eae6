from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.queries import bases
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.classes import registers_items_of
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import wrapping


class UnregisteredLayers(Rule):
    """Layers with parameters or dropout that a Module keeps only in a plain list, tuple or dict.

    ## Why it matters
    The module does not know them. `parameters()` leaves them out, so they are never trained, and
    `state_dict()`, `.to()` and `.eval()` pass them by. That includes layers whose class is the
    default of a constructor's parameter, as in `layer=nn.Linear`.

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
    - A base class that the file never builds: it is abstract, or all its heirs in the file register
      the layers. An heir that does not is reported.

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
    reads = "plain_containers"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for assignment, layers in facts.plain_containers:
            cls, node = assignment.owner.cls, assignment.site.node
            lost = [layer for layer in layers if _is_lost(layer)]
            if not lost or (type(cls) is Class and cls.manages_its_state):
                continue
            if type(cls) is Class and registers_items_of(cls, assignment.name):
                continue
            if type(cls) is Class and bases.leaves_to_heirs(facts, cls, assignment.name):
                continue
            value = node.value if isinstance(node, cst.Assign | cst.AnnAssign) else None
            if isinstance(value, cst.List | cst.Tuple) and len(value.elements) == 1 == len(layers):
                continue
            yield self.finding(
                assignment.site,
                f"the layers in `{assignment.name}` are not registered with the module",
                remedy="use nn.ModuleList or nn.ModuleDict, which parameters() and .eval() reach",
                evidence=[Evidence(lost[0].site, "held nowhere else")],
                fix=wrapping.wrap(facts, assignment, value) if value else None,
            )


def _is_lost(layer: Instance) -> bool:
    # Code that asks for a layer's parameters gives it an optimizer of its own.
    return not layer.holders and not layer.escaped and "parameters" not in layer.methods
