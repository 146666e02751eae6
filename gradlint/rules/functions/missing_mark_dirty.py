from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.context import FUNCTION_FORWARD
from gradlint.analysis.data import Data, data_in
from gradlint.analysis.facts import CustomFunction, Facts, Return
from gradlint.analysis.flow import first_version, made_by
from gradlint.analysis.queries import custom_functions
from gradlint.analysis.scopes import Bindings
from gradlint.analysis.tables import ops
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Edit, Fix


class MissingMarkDirty(Rule):
    """A forward that changes an input in place and returns it, without `mark_dirty`.

    ## Why it matters
    Autograd does not learn that the input now holds other values. Code that goes on using the
    input gets wrong gradients, with no error.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, x):
        x.mul_(2)
        return x
    ```

    ## Use instead
    ```python
        x.mul_(2)
        ctx.mark_dirty(x)
        return x
    ```

    ## Silent on
    - A name that is rebound to a fresh tensor first.
    - Inputs that are not returned, such as running statistics and output buffers.
    - A change through `.data`, which hides it from autograd on purpose.

    ## Fix
    Calls `mark_dirty` before the `return`. Unsafe: torch then refuses a leaf that requires grad.
    """

    code = "GRD206"
    name = "missing-mark-dirty"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            if function.ctx is None or function.ctx.escaped:
                continue
            changed = dict(_changed_and_returned(function))
            for tensor, change in changed.items():
                name = function.parameters[function.inputs.index(tensor)].name.value
                yield self.finding(
                    change.site,
                    f"forward changes `{name}` in place and returns it, without mark_dirty",
                    remedy=f"call ctx.mark_dirty({name}), or change a copy",
                    fix=_mark(facts, function, list(changed)),
                )


def _changed_and_returned(function: CustomFunction) -> Iterator[tuple[Data, Data]]:
    marked = function.dirty + function.non_differentiable
    for tensor in function.inputs:
        changes = [
            c
            for c in custom_functions.changes_to(function, tensor)
            if c.context.role == FUNCTION_FORWARD
            and made_by(first_version(c), ops.VIEWS).op != "data"
        ]
        is_returned = any(_returns_changed(result, tensor) for result in function.outputs)
        if changes and is_returned and not custom_functions.is_marked(tensor, marked):
            yield tensor, changes[0]


def _returns_changed(result: Return, tensor: Data) -> bool:
    versions = (v for data in data_in(result.value) for v in (data, *data.options))
    return any(type(v) is Data and v.in_place and first_version(v) is tensor for v in versions)


def _mark(facts: Facts, function: CustomFunction, tensors: list[Data]) -> Fix | None:
    forward = function.forward
    parameters = syntax.positional_parameters(forward.node) if forward else []
    if function.dirty or len(parameters) == len(function.parameters):
        return None
    ctx = parameters[-len(function.parameters) - 1].name.value
    names = [function.parameters[function.inputs.index(tensor)].name.value for tensor in tensors]
    body = forward.node.body.body if forward and type(forward.node) is cst.FunctionDef else ()
    rebound = set(Bindings(body).by_name)
    edits: list[Edit | None] = []
    for result in function.outputs:
        dirty = [n for n, t in zip(names, tensors, strict=True) if _returns_changed(result, t)]
        node = result.site.node
        if dirty:
            # A name that is never rebound still stands for the input.
            mentioned = {name.value for name in syntax.variables(node)} | (set(dirty) - rebound)
            line = f"{ctx}.mark_dirty({', '.join(dirty)})"
            reachable = result.site.source is facts.source and mentioned.issuperset(dirty)
            edits.append(
                editing.insert_lines_before(facts.source, node, [line]) if reachable else None
            )
    return editing.whole("Call `mark_dirty`", edits, safe=False)
