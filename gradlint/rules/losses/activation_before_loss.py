from collections.abc import Iterator

from gradlint.analysis.queries import losses, ordering
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.rules.base import Diagnostic, Rule

# Each takes raw scores, and applies this itself.
_ACTIVATIONS = {
    "cross_entropy": "softmax",
    "binary_cross_entropy_with_logits": "sigmoid",
    "distributions.Categorical": "softmax",
}


class ActivationBeforeLoss(Rule):
    """Probabilities given to a loss that expects raw scores.

    ## Why it matters
    Cross-entropy applies softmax itself, as `BCEWithLogitsLoss` applies sigmoid and
    `Categorical(logits=...)` softmax. Applied twice, the activation squeezes every prediction
    towards uniform: gradients shrink, and the loss cannot approach 0. Nothing raises.
    Several losses in one file that get the same activation are one finding.

    ## Example
    ```python
    def forward(self, x):
        return self.fc(x).softmax(-1)


    loss = F.cross_entropy(model(x), labels)
    ```

    ## Use instead
    ```python
    def forward(self, x):
        return self.fc(x)
    ```

    ## Silent on
    - `log_softmax`, which a second softmax does not change.
    - Probabilities as the target.
    - An activation on only some paths, such as in eval mode, or on another of the model's outputs.
    - The `activation` of another library's layer, but for DGL's `GraphConv`, `RelGraphConv`,
      `SAGEConv` and `TAGConv`.
    - A model with a forward hook, which may replace its result, or one that is given a layer under
      a computed name.
    - Made-up numbers, as in a test of the loss.
    """

    code = "GRD801"
    name = "activation-before-loss"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for place, group in grouped(_applied_twice(facts), lambda pair: _place(pair[1])).items():
            # The loss that trains the model is the one that does the harm.
            loss, activation = min(group, key=lambda pair: pair[0].context.no_grad)
            site = ordering.place_in_file(facts, loss)
            others = dict.fromkeys(ordering.place_in_file(facts, each) for each, _ in group)
            yield self.finding(
                site,
                f"these scores have been through {activation.op}, which is applied again here",
                remedy=f"pass the raw scores, and apply {activation.op} only for predictions",
                evidence=[
                    Evidence(place, f"the first {activation.op}"),
                    ordering.evidence_if_elsewhere(facts, loss, "the second"),
                    *(Evidence(each, "applied again here too") for each in others if each != site),
                ],
            )


def _applied_twice(facts: Facts) -> Iterator[tuple[Data, Data]]:
    """Yield each loss with the activation that it repeats."""
    for loss in facts.ops(_ACTIVATIONS):
        activation = losses.activation_of(losses.scores_of(loss))
        if activation is None or activation.op != _ACTIVATIONS[loss.op]:
            continue
        if losses.is_made_up(activation) or losses.is_seen_elsewhere(facts, loss, activation):
            continue
        if not losses.may_be_replaced(activation):
            yield loss, activation


def _place(activation: Data) -> Site:
    return activation.layer.site if activation.layer else activation.site
