"""Saving a fixed file."""

from pathlib import Path

from gradlint.fixes.splicing import FixError
from gradlint.sources.atomic import replace_file

CHANGED = "it changed after it was read; run gradlint again"


def save(path: Path, old: bytes, new: bytes) -> None:
    """Replace `old` with `new`, or raise FixError and leave the file as it is."""

    def last_look() -> None:
        # It holds `new` already when it was also reached through a link.
        if path.read_bytes() not in (old, new):
            raise FixError(CHANGED)

    try:
        replace_file(path, new, last_look)
    except OSError as error:
        raise FixError(f"cannot write it: {error.strerror}") from None
