from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import libcst as cst

from gradlint.analysis.queries import saturation
from gradlint.analysis.queries.saturation import (
    COMPLEMENT,
    RELU,
    SIGMOID,
    SOFTPLUS,
    SUM_OF_EXP,
    TANH,
)
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import stabilising

_FAILURES = {
    SIGMOID: ("is -inf for input below about -90", "use F.logsigmoid(x)"),
    COMPLEMENT: ("is -inf for input above 17", "use F.logsigmoid(-x)"),
    RELU: ("is -inf for any negative input", "clamp to a small positive minimum instead"),
    TANH: ("is -inf for input beyond 9", "use 2 * (math.log(2) - x - F.softplus(-2 * x))"),
    SUM_OF_EXP: ("is inf for input above 88", "use torch.logsumexp(x, dim)"),
    SOFTPLUS: ("is inf for input above 88", "use F.softplus(x)"),
}


class LogOfSaturated(Rule):
    """`log` of a value that rounds to zero or overflows, in a loss or in forward code.

    ## Why it matters
    In float32, `sigmoid(17)` is exactly 1 and `exp(89)` is infinite; in half precision far less is
    enough. Once the model is that confident about one item, the loss is infinite and the weights
    turn into NaN. The forms are the log of a `sigmoid`, of `1 - sigmoid`, of a `relu` and of
    `1 - tanh²`, and `log(sum(exp(x)))` and `log(1 + exp(x))` written out. A sigmoid also counts
    as `1 / (1 + exp(-x))`, and in `where(label, p, 1 - p)`. Several such logs in one formula
    are one finding.

    ## Example
    ```python
    loss = -torch.log(torch.sigmoid(chosen - rejected)).mean()
    ```

    ## Use instead
    ```python
    loss = -F.logsigmoid(chosen - rejected).mean()
    ```

    ## Silent on
    - An epsilon or a clamp between the two, and input from which its maximum is subtracted.
    - Input that is bounded, or may be: cosines and other products of unknown tensors, values that
      are divided by a temperature, `-abs(x)`, and a parameter by itself.
    - A `relu` of input that is not known, which may never be negative.
    - Another formula chosen for large input, and a `relu` whose -inf is caught afterwards.
    - Values that are cast to float64 first, except for `relu`.
    - Code under `no_grad`, and values that are only logged.
    - Scores that a function adds up and ranks but does not hand on, as in a beam search.

    ## Fix
    Calls `logsigmoid`, `softplus` or `logsumexp` on the same input, times `1.0` unless it is known
    to be a float that stays unchanged. Unsafe: the results differ in their last digits, and are
    no longer infinite. The other premises are those of [GRD605](GRD605.md). There is none for
    `relu`, `tanh`, `where` and a sigmoid that is written out, or where a layer or another function
    holds the sigmoid.
    """

    code = "GRD607"
    name = "log-of-saturated"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for group in grouped(self._each_log(facts), lambda each: _formula(each.site)).values():
            # Once one is fixed, the next takes its place.
            first = next((each for each in group if each.fix), group[0])
            sites = dict.fromkeys(each.site for each in group if each.site != first.site)
            others = (Evidence(site, "this log can be infinite too") for site in sites)
            yield replace(first, evidence=(*first.evidence, *others))

    def _each_log(self, facts: Facts) -> Iterator[Diagnostic]:
        for log in facts.ops(["log", "log1p", "log2", "log10"]):
            found = saturation.saturated(log) if log.site.source is facts.source else None
            if found is None or not saturation.matters(facts, log):
                continue
            if found.form != RELU and saturation.is_in_double(found.step, log):
                continue
            source = saturation.unbounded_source(facts, found)
            if source is None or saturation.is_handled(found, log):
                continue
            failure, remedy = _FAILURES[found.form]
            step = found.step
            yield self.finding(
                log.site,
                f"log of {found.form} {failure}",
                remedy=remedy,
                evidence=[
                    Evidence(source.site, "nothing bounds this"),
                    Evidence(step.layer.site if step.layer else step.site, f"the {step.op}"),
                ],
                fix=stabilising.stabilise(facts, log, found),
            )


def _formula(site: Site) -> cst.CSTNode:
    """Return the whole of the arithmetic that a call stands in."""
    parts = (cst.BinaryOperation, cst.UnaryOperation, cst.Call, cst.Attribute, cst.Arg)
    around = takewhile(lambda node: isinstance(node, parts), order.enclosing(*site))
    return [site.node, *(node for node in around if type(node) is cst.BinaryOperation)][-1]
