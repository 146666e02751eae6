from collections.abc import Iterator

from gradlint.analysis.queries import loaders, ordering, sharding
from gradlint.analysis.queries.loaders import Repetition
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import reshuffling


class SameDataEverywhere(Rule):
    """Distributed training in which every epoch, or every process, gets the same batches.

    ## Why it matters
    A `DistributedSampler` shuffles by its seed and its epoch. Without `set_epoch`, each process
    gets the same samples in the same order in every epoch. With no sampler at all and one seed,
    all processes compute the same gradient, and the extra ones add nothing. Neither raises.

    ## Example
    ```python
    loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data))
    for epoch in range(epochs):
        train_one_epoch(model, loader, optimizer)
    ```

    ## Use instead
    ```python
    loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data))
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)
        train_one_epoch(model, loader, optimizer)
    ```

    ## Silent on
    - Samplers with `shuffle=False`, loaders whose batches reach no backward, and a single pass.
    - A `set_epoch` in a loop, on the sampler or on anything that may be it.
    - A sampler or a loader that is handed to code that is not followed.
    - With no sampler: iterable, sharded or unknown data; a seed that may depend on the rank, or no
      seed; a loader that is made under a test; batches that the loop divides itself.

    ## Fix
    Calls `loader.sampler.set_epoch(epoch)` before the pass. It is unsafe, since it changes the
    order of the data. The epoch loop must be a `for` over a `range` in this file, and the loader
    must have a name there. Where that name may stand for another loader, the call is put under a
    `hasattr` test. A missing sampler has no fix.
    """

    code = "GRD708"
    name = "same-data-everywhere"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in loaders.repetitions(facts):
            if (site := _place(facts, found)) is not None:
                yield self.finding(
                    site,
                    "the sampler's epoch is never set, so every epoch has the same order",
                    remedy="call the sampler's set_epoch(epoch) before each pass",
                    evidence=[
                        Evidence(found.sampler.site, "shuffles by its epoch, which stays the same"),
                        Evidence(found.start.site, "each epoch's batches are drawn here"),
                    ],
                    fix=reshuffling.set_epoch(facts, found),
                )
        for loader, start, distribute, seed in sharding.unsharded(facts):
            if not ordering.is_made_elsewhere_too(facts, distribute.context.calls, loader):
                yield self.finding(
                    ordering.place_in_file(facts, loader),
                    "this loader has no sampler, so every process trains on the same batches",
                    remedy="pass sampler=DistributedSampler(dataset), and set its epoch",
                    evidence=[
                        Evidence(seed.site, "the same seed in every process") if seed else None,
                        Evidence(distribute.site, "the gradients of all processes are averaged"),
                        Evidence(start.site, "the batches are drawn here"),
                    ],
                )


def _place(facts: Facts, found: Repetition) -> Site | None:
    loop = found.loop.site
    if loop is not None and loop.source is facts.source:
        return loop
    if ordering.is_made_elsewhere_too(facts, found.sampler.context.calls, found.start):
        return None
    return ordering.place_in_file(facts, found.sampler)
