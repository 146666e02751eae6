from collections.abc import Iterator

from gradlint.analysis.queries import graphless, number_losses, ordering
from gradlint.analysis.queries.inert import Inert
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class BackwardWithoutGraph(Rule):
    """A backward from a tensor that has no graph.

    ## Why it matters
    What is computed under `no_grad` or `inference_mode`, or only from detached tensors, does not
    require grad. `backward()` and `autograd.grad` then raise "element 0 of tensors does not require
    grad". A tensor made in inference mode also makes any later op raise that has to save it.
    A loss that `item()` has made a number has no `backward` at all. Marking a model's output with
    `requires_grad_()` stops the error, but the optimizer then has no gradients to apply.

    ## Example
    ```python
    with torch.no_grad():
        for image in images:
            model(image.requires_grad_()).max().backward()
    ```

    ## Use instead
    ```python
    for image in images:
        model(image.requires_grad_()).max().backward()
    ```

    ## Silent on
    - `enable_grad` inside, an optimizer's closure, and a mode that is set by an unknown flag
      or by a statement.
    - A loss with any part that may require grad, such as a trained head on fixed features.
    - A backward under a test, in a function that is also called under `no_grad`.
    - A tensor of inference mode that is cloned first, or that no op saves.
    - A marked output in a file that reads a `.grad`, or has another backward.
    - A new tensor built from values that carry a gradient, which is GRD501.
    - A loss that is a number on one path only, unless a command-line option chooses that path.
    """

    code = "GRD508"
    name = "backward-without-graph"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for call, why in graphless.without_graph(facts):
            if not graphless.is_found_elsewhere(facts, call, why):
                yield self.finding(
                    ordering.place_in_file(facts, call),
                    "this backward raises: what it starts from does not require grad",
                    remedy="compute it with gradients enabled, from what requires grad",
                    evidence=[
                        *_story(why),
                        ordering.evidence_if_elsewhere(facts, call, "the backward"),
                    ],
                )
        for call, mark, why in graphless.stopped_at_outputs(facts):
            if not graphless.is_found_elsewhere(facts, call, why):
                yield self.finding(
                    ordering.place_in_file(facts, call),
                    "this backward never reaches the model, which ran without a graph",
                    remedy="run the model with gradients enabled, and drop requires_grad_()",
                    evidence=[
                        *_story(why),
                        Evidence(mark.site, "the graph starts only here"),
                        ordering.evidence_if_elsewhere(facts, call, "the backward"),
                    ],
                )
        for call, item in number_losses.backwards_of_numbers(facts):
            if facts.source in (call.site.source, item.site.source):
                yield self.finding(
                    ordering.place_in_file(facts, call),
                    "this backward raises when the loss is a Python number",
                    remedy="keep the loss a tensor, and call item() only to log it",
                    evidence=[
                        Evidence(item.site, "makes it a number"),
                        ordering.evidence_if_elsewhere(facts, call, "the backward"),
                    ],
                )
        for made, saver, call in graphless.saved_inference_tensors(facts):
            yield self.finding(
                ordering.outside_models(saver),
                "this must save a tensor that was made in inference mode, which raises",
                remedy="clone() it outside inference mode, or make it under torch.no_grad()",
                evidence=[
                    Evidence(ordering.outside_models(made), "made in inference mode"),
                    Evidence(call.site, "a backward needs it"),
                ],
            )


def _story(why: Inert) -> Iterator[Evidence]:
    yield from (Evidence(event.site, "freezes the weights") for _, event in why.freezes[:1])
    for cut in why.cuts[:1]:
        switch = cut.context.switch
        if (
            cut.op in ops.DETACHING
            or cut.op == "requires_grad"
            or not (switch and cut.context.no_grad)
        ):
            yield Evidence(cut.site, "cuts the graph")
        else:
            yield Evidence(switch.block.site or cut.site, f"`{switch.kind}` is in force")
            yield Evidence(cut.site, "records no graph")
