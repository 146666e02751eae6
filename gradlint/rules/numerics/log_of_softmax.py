from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.data import TENSOR, Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import made_by
from gradlint.analysis.sites import Evidence
from gradlint.analysis.tables import ops
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
from gradlint.sources.edits import Edit, Fix


class LogOfSoftmax(Rule):
    """`log` straight on a `softmax`.

    ## Why it matters
    Once a logit is about 104 below the largest, its float32 probability is 0; in half precision
    17 is enough. The log is then -inf and the gradient NaN. `log_softmax` stays finite.

    ## Example
    ```python
    log_p = torch.log(F.softmax(logits, dim=-1))
    ```

    ## Use instead
    ```python
    log_p = F.log_softmax(logits, dim=-1)
    ```

    ## Silent on
    - An epsilon or a clamp between the two.
    - Code under `no_grad`.

    ## Fix
    Merges the two calls when one is written around the other. Unsafe: the results differ in their
    last digits, and no longer reach -inf.
    """

    code = "GRD605"
    name = "log-of-softmax"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for log in facts.ops(["log"]):
            softmax = (
                made_by(log.operand, ops.VIEWS | {"getitem", "gather"}) if log.operand else None
            )
            if softmax is None or softmax.op != "softmax" or softmax.kind != TENSOR:
                continue
            if log.context.no_grad or softmax.context.no_grad:
                continue
            yield self.finding(
                log.site,
                "log of a softmax is -inf, with a NaN gradient, once a probability underflows",
                remedy="use log_softmax on the logits",
                evidence=[
                    Evidence(softmax.layer.site if softmax.layer else softmax.site, "the softmax")
                ],
                fix=_merge(facts, log, softmax),
            )


def _merge(facts: Facts, log: Data, softmax: Data) -> Fix | None:
    source = facts.source
    outer = editing.editable_call(source, log.arguments)
    inner = editing.editable_call(source, softmax.arguments)
    if outer is None or inner is None or log.operand is not softmax or log.arguments.keywords:
        return None
    (start, end), (left, right) = source.span(outer), source.span(inner)
    if not start <= left < right <= end or "#" in source.text[start:left] + source.text[right:end]:
        return None
    if type(inner.func) is cst.Attribute and inner.func.attr.value == "softmax":
        rename = editing.replace(source, inner.func.attr, "log_softmax")
    elif name := naming.spell(facts, "torch.nn.functional.log_softmax", inner):
        rename = editing.replace(source, inner.func, name)
    else:
        return None
    # A chain that is broken over lines needs the brackets that `log` gave it.
    spans_lines = "\n" in source.text[left : rename.end]
    text = source.text[left : rename.start] + rename.text + source.text[rename.end : right]
    return Fix(
        "Use `log_softmax`", False, (Edit(start, end, f"({text})" if spans_lines else text),)
    )
