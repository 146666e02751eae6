"""Reading a file that is to be changed, and saving it."""

from pathlib import Path

from gradlint.engine.findings import Result
from gradlint.fixes.splicing import FixError
from gradlint.sources.atomic import replace_file
from gradlint.sources.files import digest_of

_CHANGED = "it changed after it was read; run gradlint again"


def read_as_checked(path: Path, result: Result) -> bytes:
    """Return the bytes that `result` describes, or raise FixError."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FixError(f"cannot read it: {error.strerror}") from None
    if digest_of(data) != result.digests.get(str(path)):
        raise FixError(_CHANGED)
    return data


def save(path: Path, old: bytes, new: bytes) -> None:
    """Replace `old` with `new`, or raise FixError and leave the file as it is."""

    def last_look() -> None:
        # It holds `new` already when it was also reached through a link.
        if path.read_bytes() not in (old, new):
            raise FixError(_CHANGED)

    try:
        replace_file(path, new, last_look)
    except OSError as error:
        raise FixError(f"cannot write it: {error.strerror}") from None
