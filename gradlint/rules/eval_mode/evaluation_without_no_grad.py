from collections.abc import Iterator

from gradlint.analysis.queries import recording
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import evaluating


class EvaluationWithoutNoGrad(Rule):
    """An evaluation loop outside `no_grad` that keeps nothing.

    ## Why it matters
    `eval()` does not stop autograd. Each batch saves its activations for a backward that never
    comes, which costs memory and time. The results are right, so this rule is opt-in.

    ## Example
    ```python
    model.eval()
    for inputs, labels in loader:
        correct += (model(inputs).argmax(1) == labels).sum().item()
    ```

    ## Use instead
    ```python
    model.eval()
    for inputs, labels in loader:
        with torch.no_grad():
            correct += (model(inputs).argmax(1) == labels).sum().item()
    ```

    ## Silent on
    - Loops that keep their outputs, which GRD408 reports, and loops with no `eval()` before them.
    - `no_grad` or `inference_mode` in any caller in this file. Those in other files are not seen.
    - Decorators and context managers that are not known.
    - Methods of a class with a base other than `Module`, such as Lightning's hooks.
    - Parameters that may be frozen.
    - Outputs that a backward goes through, and gradients of the input.

    ## Fix
    Puts the statement that calls the model under `torch.no_grad()`. It is safe if the file's top
    level leads there. Otherwise it is unsafe, since a caller may want the graph. It is held back
    if another file calls the function and runs a backward. There is none if this file or the
    model's uses `register_hook`, `retain_grad` or `autograd.grad`, or if this file reads a
    `grad_fn` that it never tests for None.
    """

    code = "GRD410"
    name = "evaluation-without-no-grad"
    opt_in = True
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in recording.recordings(facts):
            if found.keeper is None and found.evaluation is not None:
                yield self.finding(
                    found.site,
                    "this evaluation records a graph that nothing uses",
                    remedy="run it under torch.no_grad()",
                    evidence=[Evidence(found.evaluation.site, "eval() does not stop autograd")],
                    fix=evaluating.stop_recording(facts, found),
                )
