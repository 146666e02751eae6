from collections.abc import Iterator

from gradlint.analysis.queries import checkpointed, ordering
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import checkpointing


class CheckpointDropsGradient(Rule):
    """A reentrant checkpoint of trained layers, none of whose inputs requires grad.

    ## Why it matters
    The reentrant form, which is the default, joins the graph only through its arguments. If none
    requires grad, the layers inside get no gradient. torch only warns, and the later layers go on
    training.

    ## Example
    ```python
    for images, labels in loader:
        features = checkpoint(model.stem, images)
    ```

    ## Use instead
    ```python
    features = checkpoint(model.stem, images, use_reentrant=False)
    ```

    ## Silent on
    - `use_reentrant=False`, or an unknown value for it.
    - An input that may require grad: one from a trained layer, a caller out of sight, or a frozen
      layer whose output a forward hook may mark.
    - Layers that may be frozen, and code under `no_grad`.

    ## Fix
    Passes `use_reentrant=False`. If the checkpoint is in another file, and this one freezes the
    layer that feeds it, adds a forward hook that makes the layer's output require grad. Unsafe: the
    layers are then trained. Offered where:
    - all code in the checkpoint is followed, and none changes a tensor in place;
    - it does the same when it runs again: it reads no variable, attribute or container that the
      file changes outside a constructor, and the mode and the random state are as they were;
    - its inputs are not changed later, and its results go to one backward at most;
    - what comes to require grad is used only by ops that allow for that, and no Module keeps it.

    For the hook also:
    - the freeze names the layer itself, and its output goes straight into the checkpoint;
    - the model goes to no code that is not followed, which might pickle or script it.
    """

    code = "GRD510"
    name = "checkpoint-drops-gradient"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in checkpointed.dropped_gradients(facts):
            step, moment, layer, why = found
            freezes = [event for _, event in why.freezes[:1]]
            is_foreign = step.site.source is not facts.source
            if is_foreign and freezes and freezes[0].site.source is not facts.source:
                continue  # that file has the whole story
            yield self.finding(
                ordering.place_in_file(facts, moment) if is_foreign else step.site,
                "no input of this reentrant checkpoint requires grad, so it is never trained",
                remedy="pass use_reentrant=False",
                evidence=[
                    *(Evidence(each.site, "freezes the layer that feeds it") for each in freezes),
                    *(Evidence(each.site, "gives an input with no graph") for each in why.cuts[:1]),
                    Evidence(step.site, "the checkpoint") if is_foreign else None,
                    Evidence(layer.site, "gets no gradient"),
                ],
                fix=checkpointing.keep_gradient(facts, found),
            )
