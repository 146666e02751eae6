from collections.abc import Iterator

from gradlint.analysis.queries import logged
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import detaching


class GraphKept(Rule):
    """A loss or an output that goes, with its graph, into a total or a list that outlives the step.

    ## Why it matters
    `backward()` frees a graph's buffers, but not its nodes. A total or a list of live tensors holds
    the nodes of every step, so memory grows until it is dropped.

    `gradlint check` leaves the rule off, since most totals are dropped after an epoch, before their
    size matters. Turn it on if your epochs are long. `gradlint watch` has it on.

    ## Example
    ```python
    for inputs, labels in loader:
        loss = criterion(model(inputs), labels)
        loss.backward()
        total += loss
    ```

    ## Use instead
    ```python
    for inputs, labels in loader:
        loss = criterion(model(inputs), labels)
        loss.backward()
        total += loss.detach()
    ```

    ## Silent on
    - `item()`, `detach()`, `.data`, `float()`, and sums under `no_grad`.
    - Totals and lists that a backward goes through, and steps that pass `retain_graph`.
    - A total or a list that each step makes anew, and a key that each step overwrites.
    - Tensors that are kept for their `.grad`, with `retain_grad()`.
    - Tensors that pass through code that is not followed, and what it returns beside the loss.

    ## Fix
    Safe: adds `.detach()`, which keeps the value a tensor and does not wait for the GPU. There is
    none for a tuple or a dict of tensors, for a value that may be a plain number on some path or
    for some caller, or where a helper such as a meter does the keeping.
    """

    code = "GRD513"
    name = "graph-kept"
    opt_in = True
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in logged.kept_graphs(facts):
            holder = "total" if type(found.keep.moment) is Data else "list"
            yield self.finding(
                found.place,
                f"this {holder} keeps the graph nodes of every training step until it is dropped",
                remedy="keep the tensor's detach() or item()",
                evidence=[
                    Evidence(found.backward.site, "the step has no more use for its graph"),
                    Evidence(found.site, "kept here") if found.site != found.place else None,
                ],
                fix=detaching.detach(facts, found),
            )
