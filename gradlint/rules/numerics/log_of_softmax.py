from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.data import TENSOR, Data, usual_value
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import made_by, only_picks_an_index
from gradlint.analysis.scopes import import_table
from gradlint.analysis.sites import Evidence
from gradlint.analysis.tables import ops
from gradlint.analysis.values import as_number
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
    - An epsilon or a clamp between the two, and probabilities that are compared with 0.
    - The log of chosen entries, such as that of a sampled action.
    - Logits that are divided by a temperature of unknown value.
    - A log that only picks an index, as for `argmax`.
    - Code under `no_grad`.

    ## Fix
    Calls `log_softmax` on the same logits. Unsafe: the results differ in their last digits, and no
    longer reach -inf. Not offered when the softmax is a layer, or its logits are out of reach.
    """

    code = "GRD605"
    name = "log-of-softmax"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for log in facts.ops(["log"]):
            softmax = made_by(log.operand, ops.VIEWS) if log.operand else None
            if softmax is None or softmax.op != "softmax" or softmax.kind != TENSOR:
                continue
            if log.context.no_grad or softmax.context.no_grad:
                continue
            if only_picks_an_index(log) or _is_tested_for_zero(softmax):
                continue
            if _has_unknown_temperature(softmax):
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


def _is_tested_for_zero(softmax: Data) -> bool:
    tests = (user for user in softmax.users if user.op in ops.BOOLEAN)
    return any(as_number(test.argument(1)) == 0 for test in tests)


def _has_unknown_temperature(softmax: Data) -> bool:
    """Cosines in a contrastive loss, and logits softened for distillation, never underflow."""
    logits = softmax.operand
    return logits is not None and logits.op == "div" and usual_value(logits.argument(1)) is None


def _merge(facts: Facts, log: Data, softmax: Data) -> Fix | None:
    source = facts.source
    outer = editing.editable_call(source, log.arguments)
    inner = editing.editable_call(source, softmax.arguments)
    if outer is None or inner is None or log.operand is not softmax or log.arguments.keywords:
        return None
    (start, end), (left, right) = source.span(outer), source.span(inner)
    is_nested = start <= left < right <= end
    dropped = source.text[start:left] + source.text[right:end] if is_nested else source.code(outer)
    if "#" in dropped or not (is_nested or _can_be_repeated(facts, inner, outer)):
        return None
    imports: list[Edit] = []
    if type(inner.func) is cst.Attribute and inner.func.attr.value == "softmax":
        rename = editing.replace(source, inner.func.attr, "log_softmax")
    else:
        package = import_table(source).get(syntax.dotted(inner.func), "").rpartition(".")[0]
        spelling = naming.spell_or_import(facts, f"{package}.log_softmax", inner)
        if not package or spelling is None:
            return None
        rename, imports = editing.replace(source, inner.func, spelling[0]), spelling[1]
    text = source.text[left : rename.start] + rename.text + source.text[rename.end : right]
    # A chain that is broken over lines needs the brackets that `log` gave it.
    if "\n" in source.text[left : rename.end]:
        text = f"({text})"
    return editing.whole("Use `log_softmax`", [*imports, Edit(start, end, text)], safe=False)


def _can_be_repeated(facts: Facts, softmax: cst.Call, at: cst.Call) -> bool:
    """Whether the call means the same further on: it has plain arguments that are not rebound."""
    around = naming.functions_around(facts, softmax)
    if not around or around != naming.functions_around(facts, at):
        return False
    if sum(type(node) is cst.Call for node in syntax.walk(softmax)) > 1:
        return False
    names = {name.value for name in syntax.variables(softmax)}
    start = facts.source.span(softmax)[0]
    assigned = (
        variable.value
        for node in syntax.walk(around[0])
        for target in syntax.targets(node)
        if facts.source.span(node)[1] > start
        for variable in syntax.variables(target)
    )
    return names.isdisjoint(assigned)
