"""What a rule is, and what it hands to the engine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.sources.edits import Fix

if TYPE_CHECKING:
    from gradlint.analysis.trace.facts import Facts


@dataclass(frozen=True)
class Diagnostic:
    """A finding before the engine gives it a position and applies suppressions."""

    site: Site
    message: str
    remedy: str
    evidence: tuple[Evidence, ...] = ()
    fix: Fix | None = None
    # The rule that reports the same fault here less exactly. What excuses that excuses this.
    replaces: str = ""


class Rule:
    """Base of all rules. A subclass's docstring is its page in the manual.

    The catalogue reads `code`, `name`, `opt_in` and `reads` without importing the module, so they
    are literals.
    """

    code: ClassVar[str]
    name: ClassVar[str]
    opt_in: ClassVar[bool] = False
    # Lists of `Facts`, one of which holds the start of each finding. Where all are empty, the rule
    # is not even imported.
    reads: ClassVar[str] = ""
    # The rules whose finding at the same place is about the same fault, and stands instead.
    gives_way_to: ClassVar[tuple[str, ...]] = ()

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        """Yield the faults in one file.

        The engine drops those that lie in other files, and keeps the first for each node.
        """
        return iter(())

    @staticmethod
    def finding(
        site: Site,
        message: str,
        *,
        remedy: str,
        evidence: Iterable[Evidence | None] = (),
        fix: Fix | None = None,
        replaces: str = "",
    ) -> Diagnostic:
        steps = dict.fromkeys(step for step in evidence if step is not None)
        return Diagnostic(site, message, remedy, tuple(steps), fix, replaces)
