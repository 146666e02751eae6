"""The evaluated arguments of a call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.trace.values import UNKNOWN, Value

if TYPE_CHECKING:
    from gradlint.analysis.syntax.sites import Site

KEYWORD_ONLY = 1 << 16


class Arguments:
    """`loose` holds the positional arguments from a `*` of unknown length onwards."""

    __slots__ = (
        "contested",
        "direct",
        "extends",
        "keywords",
        "last",
        "loose",
        "open_keywords",
        "positional",
        "site",
    )

    def __init__(
        self, site: Site, positional: list[Value], keywords: dict[str, Value] | None = None
    ) -> None:
        self.site = site
        self.positional = positional
        self.keywords = {} if keywords is None else keywords
        self.loose: list[Value] | None = None
        # The one among them that surely comes last.
        self.last: Value | None = None
        self.open_keywords = False
        # The call at `site` spells out these very arguments, so a fix may edit them.
        self.direct = False
        # It spells out the last of them, after those that a partial holds.
        self.extends = False
        # The callee is one of several, so the call may never be made to this one.
        self.contested = False

    def get(self, index: int, name: str = "") -> Value | None:
        """Return one argument: None if surely absent, unknown if a `*` or `**` may hold it."""
        if index < len(self.positional):
            return self.positional[index]
        found = self.keywords.get(name)
        if found is not None:
            return found
        if self.open_keywords or (self.loose is not None and index != KEYWORD_ONLY):
            return UNKNOWN
        return None

    def keyword(self, name: str) -> Value | None:
        return self.get(KEYWORD_ONLY, name)

    def values(self) -> list[Value]:
        return [*self.positional, *(self.loose or ()), *self.keywords.values()]

    def replace(
        self, positional: list[Value], keywords: dict[str, Value] | None = None
    ) -> Arguments:
        other = Arguments(self.site, positional, self.keywords if keywords is None else keywords)
        other.loose, other.last = self.loose, self.last
        other.open_keywords = self.open_keywords
        other.direct, other.contested = self.direct, self.contested
        return other

    def after(self, receiver: Value) -> Arguments:
        return self.replace([receiver, *self.positional])

    @property
    def complete(self) -> bool:
        return self.loose is None and not self.open_keywords
