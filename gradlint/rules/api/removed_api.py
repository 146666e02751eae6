from collections.abc import Iterator

from gradlint.analysis.queries import api_uses
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import modernising


class RemovedApi(Rule):
    """A function, module or argument that current torch or torchvision no longer has.

    ## Why it matters
    The line raises when it is reached, which may be after hours of training. Some names, such as
    `torch.symeig`, still exist and only raise when they are called. A change in torchvision goes by
    the release of torch that it came with: torch 1.11 for torchvision 0.12.

    ## Example
    ```python
    values, vectors = torch.symeig(matrix, eigenvectors=True)
    ```

    ## Use instead
    ```python
    values, vectors = torch.linalg.eigh(matrix, UPLO="U")
    ```

    ## Silent on
    - A project that [pins a torch](../docs/settings.md#the-version-of-torch) that has it.
    - Code behind a test of the version, of `hasattr`, or of a flag that is made from either; and
      functions that the file uses only there. A name that holds the word `version`, `versions`,
      `torch`, `pytorch` or `torchvision` counts as such a flag.
    - Code in a `try` that catches the error, or in its handler; and under `raises` or `suppress`.
    - A name that the file puts back itself, and methods of objects not known to be tensors.

    ## Fix
    Writes the replacement, where it means the same. Safe: the code raised before. Offered where
    the oldest supported torch has the replacement, the file's imports can spell it, and the call
    names its arguments. A result that the replacement lacks, such as the LU factors of `solve`,
    must be unused. There is none for `eig`, `lstsq` and the old Fourier transforms.
    """

    code = "GRD901"
    name = "removed-api"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for use in api_uses.removed(facts):
            yield self.finding(
                use.site,
                f"{use.subject} raises since torch {use.change.removed}",
                remedy=f"use {use.change.instead}",
                fix=modernising.modernise(facts, use),
            )
