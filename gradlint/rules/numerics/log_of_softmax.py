from collections.abc import Iterator

from gradlint.analysis.queries import saturation, searches
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.flow import made_by, only_picks_an_index
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import TENSOR, Data, usual_value
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import as_number
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import log_softmax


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
    - A log that only picks an index, as for `argmax`, and scores that a function adds up and ranks
      but does not hand on, as in a beam search that returns tokens.
    - A softmax in float64, and code under `no_grad`.

    ## Fix
    Calls `log_softmax` on the same logits. Unsafe: the results differ in their last digits, and no
    longer reach -inf. Offered where:
    - both calls are torch's functions or a tensor's methods, not layers or stored callables;
    - the result is neither changed in place nor tested for -inf;
    - `log` is written around the softmax, or on a variable that surely holds it. Then nothing
      between the two may change the logits: no assignment to them, no change in place, and no call
      of anything but torch's own operations.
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
            if saturation.is_in_double(softmax, log):
                continue
            if only_picks_an_index(log) or _is_tested_for_zero(softmax):
                continue
            if _has_unknown_temperature(softmax) or searches.is_only_ranked(facts, log):
                continue
            yield self.finding(
                log.site,
                "log of a softmax is -inf, with a NaN gradient, once a probability underflows",
                remedy="use log_softmax on the logits",
                evidence=[
                    Evidence(softmax.layer.site if softmax.layer else softmax.site, "the softmax")
                ],
                fix=log_softmax.merge(facts, log, softmax),
            )


def _is_tested_for_zero(softmax: Data) -> bool:
    tests = (user for user in softmax.users if user.op in ops.BOOLEAN)
    return any(as_number(test.argument(1)) == 0 for test in tests)


def _has_unknown_temperature(softmax: Data) -> bool:
    """Cosines in a contrastive loss, and logits softened for distillation, never underflow."""
    logits = softmax.operand
    return logits is not None and logits.op == "div" and usual_value(logits.argument(1)) is None
