from collections.abc import Iterator

from gradlint.analysis.queries import recording
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import evaluating


class EvaluationBuildsGraph(Rule):
    """An evaluation loop outside `no_grad` that keeps its outputs, with their graphs.

    ## Why it matters
    `eval()` does not stop autograd. With no backward to free them, each output that is kept holds
    all the activations of its batch, and a long evaluation runs out of memory.

    ## Example
    ```python
    model.eval()
    for inputs in loader:
        predictions.append(model(inputs))
    ```

    ## Use instead
    ```python
    model.eval()
    for inputs in loader:
        with torch.no_grad():
            predictions.append(model(inputs))
    ```

    ## Silent on
    - `no_grad` or `inference_mode` in any caller in this file. Those in other files are not seen.
    - Decorators and context managers that are not known.
    - Methods of a class with a base other than `Module`, such as Lightning's hooks.
    - Loops over models and, with the caller out of sight, loops over `range(n)` or `zip`.
    - A loop over the steps of one batch, which takes columns or feeds the model its own results,
      unless a loop around it keeps the outputs too.
    - Generators, and a comprehension inside a loop over batches or with the model's call in a
      function of its own.
    - Parameters that may be frozen.
    - Outputs that are kept as `item()`, `detach()` or an index.
    - Outputs that a backward goes through, and gradients of the input.

    ## Fix
    Puts the statement that calls the model under `torch.no_grad()`. It is safe if the file's top
    level leads there. Otherwise it is unsafe, since a caller may want the graph. It is held back
    if another file calls the function and runs a backward. There is none if this file or the
    model's uses `register_hook`, `retain_grad` or `autograd.grad`, or if this file reads a
    `grad_fn` that it never tests for None.
    """

    code = "GRD408"
    name = "evaluation-builds-graph"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in recording.recordings(facts):
            if found.keeper is None:
                continue
            yield self.finding(
                found.site,
                "this evaluation keeps the graph of every batch",
                remedy="run it under torch.no_grad()",
                evidence=[
                    Evidence(found.evaluation.site, "eval() does not stop autograd")
                    if found.evaluation
                    else None,
                    Evidence(found.keeper, "the outputs are kept here, and no backward frees them"),
                ],
                fix=evaluating.stop_recording(facts, found),
            )
