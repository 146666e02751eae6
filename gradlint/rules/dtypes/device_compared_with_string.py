from collections.abc import Iterator

from gradlint.analysis.queries import device_tests, ordering, unread
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import comparing


class DeviceComparedWithString(Rule):
    """A `torch.device` that is compared with a string, which it never equals.

    ## Why it matters
    `torch.device("cuda") == "cuda"` is False, and `!=` is True. The test has one outcome on every
    machine, so the GPU's settings are never used, or the CPU gets half precision.

    ## Example
    ```python
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pin_memory = device == "cuda"
    ```

    ## Use instead
    ```python
    pin_memory = device.type == "cuda"
    ```

    ## Silent on
    - `device.type` and `str(device)`.
    - The `device` of anything that is not shown to be a tensor, such as a program's options.
    - A device that may be a string: on another path, for another caller, by a parameter's default
      or annotation, or by a second assignment to the attribute or the global.
    - A test that allows for both, as in `d == "cpu" or d == torch.device("cpu")`.
    - A test that only sets a variable which is never read: a local one, or a global of a script
      that trains at its top level. Other files may import any other global.

    ## Fix
    Compares `device.type`, or `str(device)` if the string has an index. Unsafe: the other branch
    then runs. Offered where:
    - the comparison has two sides, and decides no `assert` or `raise`;
    - for a parameter, every call of the function is in this file and is seen to pass a device.
    """

    code = "GRD313"
    name = "device-compared-with-string"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for test in device_tests.with_strings(facts):
            step = test.step
            if unread.only_sets_an_unread_variable(facts, step.site):
                continue
            made = [each for each in alternatives(test.device) if type(each) is Data]
            place = ordering.place_in_file(facts, step)
            # Another file reports the devices that it makes itself.
            if place != step.site and all(each.site.source is not facts.source for each in made):
                continue
            yield self.finding(
                place,
                f'a `torch.device` never equals the string "{test.names[0]}"',
                remedy="compare its `.type`",
                evidence=[
                    *(Evidence(each.site, "a device, not a string") for each in made),
                    Evidence(step.site, "the comparison") if place != step.site else None,
                ],
                fix=comparing.compare_type(facts, test) if place == step.site else None,
            )
