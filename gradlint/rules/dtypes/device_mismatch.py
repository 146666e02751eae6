from collections.abc import Iterator

from gradlint.analysis.queries import blame, device_meetings
from gradlint.analysis.queries.device_meetings import Meeting
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables.namespaces import LOADERS
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import converting


class DeviceMismatch(Rule):
    """A tensor or a model that the program leaves on the CPU, and that meets one which it moves.

    ## Why it matters
    It works on a machine without a GPU. On one with a GPU, torch raises "Expected all tensors to
    be on the same device", often only once the first epoch is over. A device that is chosen at
    run time counts as a move: `"cuda" if ... else "cpu"`, or a setting that is given as `device=`
    or has the word `device` in its name.

    ## Example
    ```python
    model = Net().to(device)
    for images, labels in DataLoader(dataset):
        scores = model(images)
    ```

    ## Use instead
    ```python
        scores = model(images.to(device))
    ```

    ## Silent on
    - 0-dim tensors on the CPU, and plain indexing.
    - The inputs of a model in `DataParallel` or `DistributedDataParallel`, and a model that is
      handed to code that is not followed, such as accelerate or a Lightning trainer.
    - A default device, also if an imported file sets it, and what is made in a `with` that may.
    - Outside a script's own run, a default device that is set by a file in the same folder, or in
      one above it in the project.
    - Batches from a `collate_fn`, from a dataset that is not in sight or may move them, or whose
      items may have been replaced.
    - A model with a forward pre-hook, and an attribute that other code may move by hand.
    - The device of a tensor that is not known, as in `batch[0].device`.
    - Code under an undecided test with one of the words cpu, cuda, device, gpu, gpus and mps.
    - A move under a test of a tensor's own device, as in `if x.is_cuda: eye = eye.cuda()`.
    - Later uses of a tensor at which the run has already raised.
    - A branch that no draw takes, such as the `else` of `random() < ratio` with a ratio of 1.
    - Code that nothing moves: [GRD303](GRD303.md) and [GRD304](GRD304.md) report that.

    ## Fix
    Unsafe: sends the tensor, or the model, to the device that the program names for the other
    side, if that name means the same there and every call needs it. A factory in a forward gets the
    input's device.
    """

    code = "GRD308"
    name = "device-mismatch"
    gives_way_to = ("GRD301",)

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        seen = set()
        every = device_meetings.meetings(facts)
        for meeting in every:
            use, left, moved = meeting
            found = blame.blame(facts, use, left, moved)
            if found is None or found.culprit in seen:
                continue
            if device_meetings.is_an_echo(meeting, every):
                continue
            seen.add(found.culprit)
            names = blame.name_of(left, use), blame.name_of(moved, use)
            yield self.finding(
                found.site,
                f"{names[0]} stays on the CPU, and meets {names[1]}, which is moved to a device",
                remedy=_remedy(meeting, found),
                evidence=[
                    Evidence(left.cause.site, _how_it_stays(meeting)),
                    Evidence(moved.cause.site, "moved here"),
                    Evidence(use.step.site, "they meet here"),
                ],
                fix=converting.move(facts, meeting, found, every),
                replaces="GRD304" if found.attribute else "GRD303" if found.factory else "",
            )


def _how_it_stays(meeting: Meeting) -> str:
    cause = meeting.left.cause
    if type(cause) is Data and cause.op in LOADERS:
        return "its batches are on the CPU"
    return "on the CPU from here" if type(cause) is Data else "this layer is left on the CPU"


def _remedy(meeting: Meeting, found: blame.Blame) -> str:
    if found.attribute is not None:
        return f'use self.register_buffer("{found.attribute.name}", ...)'
    is_a_tensor = type(meeting.left.cause) is Data
    return f"move the {'tensor' if is_a_tensor else 'model'} too, with .to(device)"
