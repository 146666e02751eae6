from collections.abc import Iterator

from gradlint.analysis.queries import (
    checks,
)
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.data import META, NUMBER, TENSOR, Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Map, Seq, Value
from gradlint.rules.base import Diagnostic, Rule


class GradcheckNothingToCheck(Rule):
    """A gradcheck with no input that requires grad, or with such inputs where it does not look.

    ## Why it matters
    gradcheck checks only the tensors at the top level of `inputs` that require grad. With none it
    raises. A tensor inside a list, tuple or dict is never perturbed, so a wrong gradient for it
    passes.

    ## Example
    ```python
    gradcheck(lambda x, state: cell(x, state), (x, (h, c)))
    ```

    ## Use instead
    ```python
    gradcheck(lambda x, h, c: cell(x, (h, c)), (x, h, c))
    ```

    ## Silent on
    - Inputs of which one may or may not require grad.
    - A nested tensor that is also passed at the top level.
    """

    code = "GRD105"
    name = "gradcheck-nothing-to-check"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_run(facts):
            items = check.inputs.items
            if not check.inputs.exact or not all(map(_state_is_known, items)):
                continue
            top = checks.tensors(check)
            nested = [data for v in items if isinstance(v, Seq | Map) for data in data_in(v)]
            if hidden := [data for data in nested if data.requires_grad and data not in top]:
                yield self.finding(
                    check.inputs_site,
                    "gradcheck does not check tensors that are nested in a list, tuple or dict",
                    remedy="pass each tensor at the top level, and regroup them in the function",
                    evidence=(
                        Evidence(data.site, "requires grad, but is nested") for data in hidden
                    ),
                )
            elif (top or nested) and not any(data.requires_grad for data in top):
                yield self.finding(
                    check.inputs_site,
                    "no gradcheck input requires grad, so it raises",
                    remedy="build the inputs with requires_grad=True",
                    evidence=(Evidence(data.site, "does not require grad") for data in top),
                )


def _state_is_known(value: Value) -> bool:
    if type(value) is Data:
        return value.kind in (NUMBER, META) or (
            value.kind == TENSOR and value.requires_grad is not None
        )
    return type(value) is not Value
