from collections.abc import Iterator

from gradlint.analysis.queries import losses, ordering
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.data import LOG_PROBABILITY, PROBABILITY, RAW
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule

_NAMES = {PROBABILITY: "probabilities", LOG_PROBABILITY: "log-probabilities", RAW: "raw scores"}
# For each loss: an argument, what it expects, what it must not get, and the remedy.
_EXPECTED: dict[str, list[tuple[str, str, tuple[str, ...], str]]] = {
    "nll_loss": [("input", LOG_PROBABILITY, (PROBABILITY, RAW), "pass log_softmax of the scores")],
    "binary_cross_entropy": [("input", PROBABILITY, (RAW,), "use the loss that takes logits")],
    "kl_div": [
        ("input", LOG_PROBABILITY, (PROBABILITY, RAW), "pass log_softmax of the scores"),
        ("target", PROBABILITY, (LOG_PROBABILITY,), "pass log_target=True"),
    ],
}


class LossInputWrongScale(Rule):
    """Probabilities, log-probabilities or raw scores given to a loss that expects another of them.

    ## Why it matters
    `nll_loss` and `kl_div` take log-probabilities and do not check. Given probabilities or a
    layer's raw output, they give a number that falls, and that measures something else. Plain
    binary cross-entropy raises as soon as a raw score leaves the range from 0 to 1.

    ## Example
    ```python
    loss = F.nll_loss(self.fc(x), labels)
    ```

    ## Use instead
    ```python
    loss = F.nll_loss(self.fc(x).log_softmax(1), labels)
    ```

    ## Silent on
    - Any computation on the way, such as a `log`, and values that differ between paths.
    - `nll_loss` that picks out values: with `reduction="none"`, or negated.
    - `kl_div` with `log_target=True`.
    - A model with a forward hook, which may replace its result, or one that is given a layer under
      a computed name.
    - Made-up numbers, and functions whose names start with `test_`.
    """

    code = "GRD802"
    name = "loss-input-wrong-scale"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for loss in facts.ops(_EXPECTED):
            for parameter, expected, wrong, remedy in _EXPECTED[loss.op]:
                given = losses.operand(loss, parameter)
                origin = given.range_origin if given else None
                if given is None or origin is None or given.range not in wrong:
                    continue
                if not losses.makes_scores(origin) or losses.is_meant_so(facts, loss, parameter):
                    continue
                if losses.is_made_up(origin) or losses.is_seen_elsewhere(facts, loss, origin):
                    continue
                if losses.may_be_replaced(origin):
                    continue
                found = _NAMES[given.range or RAW]
                yield self.finding(
                    ordering.place_in_file(facts, loss),
                    f"{loss.op} expects {_NAMES[expected]} as its {parameter}, and gets {found}",
                    remedy=remedy,
                    evidence=[Evidence(origin.layer.site if origin.layer else origin.site, found)],
                )
