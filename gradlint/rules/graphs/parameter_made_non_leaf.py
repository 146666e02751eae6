from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.data import Data, data_in
from gradlint.analysis.facts import Facts
from gradlint.analysis.queries import (
    gradients,
)
from gradlint.analysis.sites import Evidence
from gradlint.analysis.tables.namespaces import OPTIMIZERS
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Edit, Fix

_OPTIMIZERS = [f"optim.{name}" for name in OPTIMIZERS]


class ParameterMadeNonLeaf(Rule):
    """A parameter that is cast, moved or scaled after it is made, and so is no longer one.

    ## Why it matters
    The result is an ordinary tensor computed from the parameter. A Module does not register it,
    so it is never trained or saved, and an optimizer refuses it. With `.to(device)` this happens
    only once the device is not the CPU.

    ## Example
    ```python
    self.weight = nn.Parameter(torch.ones(n)).to(device)
    ```

    ## Use instead
    ```python
    self.weight = nn.Parameter(torch.ones(n).to(device))
    ```

    ## Silent on
    - A cast inside the parentheses, and `requires_grad=False`.
    - No-ops, such as `.float()`, `.to("cpu")`, or a move of data that may be on the device already.
    - A value derived from a parameter that is registered as well.

    ## Fix
    Moves the operation inside `Parameter(...)`, or makes the result a leaf. Unsafe: the tensor is
    then trained, and `state_dict` gains a key.
    """

    code = "GRD503"
    name = "parameter-made-non-leaf"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for assignment in facts.assignments:
            value = assignment.value
            found = gradients.non_leaf_step(value) if type(value) is Data else None
            if found is None or found[0].op != "Parameter" or type(value) is not Data:
                continue
            leaf, step = found
            if any(user.op == "parameter" for user in leaf.users):
                continue
            yield self.finding(
                assignment.site,
                f"`{assignment.name}` is no longer a Parameter, so it is never trained",
                remedy="do the operation inside nn.Parameter(...)",
                evidence=[Evidence(step.site, "makes a new tensor")],
                fix=_move_inside(facts, leaf, value),
            )
        for optimizer in facts.ops(_OPTIMIZERS):
            for tensor in data_in(optimizer.argument(0, "params")):
                found = gradients.non_leaf_step(tensor)
                if found is not None and not optimizer.context.expects_error:
                    yield self.finding(
                        optimizer.site,
                        "the optimizer is given a tensor that is not a leaf",
                        remedy="cast, move or scale the tensor first, and require grad last",
                        evidence=[Evidence(found[1].site, "makes a new tensor")],
                        fix=_move_inside(facts, found[0], tensor),
                    )


def _move_inside(facts: Facts, leaf: Data, result: Data) -> Fix | None:
    source = facts.source
    call, whole = editing.editable_call(source, leaf.arguments), result.site.node
    if (
        call is None
        or whole not in facts.enclosing(call)
        or not isinstance(whole, cst.BaseExpression)
    ):
        return None
    if leaf.op != "Parameter":
        edits = editing.append(source, whole, ".detach().requires_grad_()")
        return editing.whole("Make the result a leaf", edits, safe=False)
    if not call.args or call.args[0].keyword or "#" in source.code(call):
        return None
    data = call.args[0].value
    inner = editing.outer_code(source, data)
    inner = inner if editing.is_atom(data) else f"({inner})"
    (start, end), (left, right) = source.span(whole), source.span(call)
    rest = "".join(f", {source.code(given)}" for given in call.args[1:])
    text = (
        f"{source.code(call.func)}({source.text[start:left]}{inner}{source.text[right:end]}{rest})"
    )
    return Fix("Do it inside `Parameter`", False, (Edit(start, end, text),))
