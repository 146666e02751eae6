from collections.abc import Iterator

from gradlint.analysis.data import Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.tables import ops
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Edit, Fix


class DeprecatedVariable(Rule):
    """A call of `torch.autograd.Variable`.

    ## Why it matters
    Tensors have done its job since torch 0.4. This is a rule about style: the call still works,
    but it hides that its result is detached from the graph.

    ## Example
    ```python
    x = Variable(torch.randn(3), requires_grad=True)
    ```

    ## Use instead
    ```python
    x = torch.randn(3).requires_grad_()
    ```

    ## Silent on
    - Other things named Variable, and `isinstance(x, Variable)`.

    ## Fix
    Replaces the call with `detach()` and `requires_grad_()`, as far as they are needed. Safe:
    that is what the call does. Not offered beside `volatile`.
    """

    code = "GRD306"
    name = "deprecated-variable"
    opt_in = True

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for data in facts.ops(["Variable"]):
            yield self.finding(
                data.site,
                "`Variable` is deprecated",
                remedy="use the tensor itself, with .detach() or .requires_grad_() where needed",
                fix=_unwrap(facts, data),
            )


def _unwrap(facts: Facts, data: Data) -> Fix | None:
    source = facts.source
    call = editing.editable_call(source, data.arguments)
    if call is None or not call.args or call.args[0].keyword or any(a.star for a in call.args):
        return None
    wrapped, flag = call.args[0].value, editing.argument(call, 1, "requires_grad")
    start, end = source.span(call)
    left, right = source.outer_span(wrapped)
    if (
        len(call.args) > 1 + (flag is not None)
        or "#" in source.text[start:left] + source.text[right:end]
    ):
        return None
    made = data.operand
    is_fresh = made is not None and made.site.node is wrapped and made.op in ops.DEFAULT_FACTORIES
    suffix = "" if is_fresh and "requires_grad" not in source.code(wrapped) else ".detach()"
    setting = "False" if flag is None else source.code(flag.value)
    if setting != "False":
        suffix += f".requires_grad_({'' if setting == 'True' else setting})"
    needs_brackets = not editing.is_atom(wrapped) or "\n" in source.code(wrapped)
    opening, closing = "()" if needs_brackets else ("", "")
    return Fix(
        "Remove `Variable`", True, (Edit(start, left, opening), Edit(right, end, closing + suffix))
    )
