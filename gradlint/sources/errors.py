"""Why a file, or a cell of a notebook, cannot be checked."""


class SourceError(Exception):
    """The reason, what to do about it, and where it lies (counted from 1)."""

    def __init__(
        self, reason: str, remedy: str, line: int = 1, column: int = 1, cell: int | None = None
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.line = line
        self.column = column
        self.cell = cell

    @classmethod
    def at(cls, text: str, offset: int, reason: str, remedy: str) -> "SourceError":
        line = text.count("\n", 0, offset) + 1
        return cls(reason, remedy, line, offset - text.rfind("\n", 0, offset))
