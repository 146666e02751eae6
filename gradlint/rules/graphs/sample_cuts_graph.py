from collections.abc import Iterator

from gradlint.analysis.queries import ordering, samples
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import resampling


class SampleCutsGraph(Rule):
    """A loss computed from `.sample()` of a learned distribution that has `rsample`.

    ## Why it matters
    `sample()` draws under `no_grad`. The loss says nothing to the distribution's parameters, so an
    encoder or an actor is not trained by it, and nothing raises.

    ## Example
    ```python
    z = Normal(mean, std).sample()
    F.mse_loss(decoder(z), x).backward()
    ```

    ## Use instead
    ```python
    z = Normal(mean, std).rsample()
    ```

    ## Silent on
    - A sample whose `log_prob` is taken, also by hand, as in REINFORCE.
    - A sample that is a loss's target, is detached, or is drawn under `no_grad`.
    - A backward after which only optimizers step that do not hold the distribution's weights.
    - Fixed distributions, and a `forward` that returns its sample, or the distribution beside it.

    ## Fix
    Calls `rsample`. Unsafe: the parameters then get a gradient. Offered where:
    - the distribution has `rsample` at each call in sight, and is no parameter of the function;
    - what comes to require grad is used only by ops that allow for that, not in place, and is not
      returned;
    - nothing that the distribution's graph has saved is changed in place;
    - no other backward goes through the distribution's graph, and no step comes before this one.
    """

    code = "GRD512"
    name = "sample-cuts-graph"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for sample, learned, demand in samples.cuts(facts):
            is_foreign = sample.site.source is not facts.source
            if is_foreign and demand.site.source is not facts.source:
                continue  # that file has the whole story
            yield self.finding(
                ordering.place_in_file(facts, sample),
                "`sample()` passes no gradient, so this loss does not train the distribution",
                remedy="use rsample()",
                evidence=[
                    Evidence(learned.site, "a learned parameter of the distribution"),
                    ordering.evidence_if_elsewhere(facts, sample, "cuts the graph"),
                    Evidence(demand.site, "a gradient is wanted"),
                ],
                fix=resampling.use_rsample(facts, sample),
            )
