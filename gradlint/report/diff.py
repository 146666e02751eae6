"""A unified diff of a fixed file, in the file's own bytes so that `patch` can apply it."""

import difflib
import io
import os
from pathlib import Path

from gradlint.report.paths import shown
from gradlint.report.text import printable


def render(path: Path, old: bytes, new: bytes) -> bytes:
    name = os.fsencode(printable(shown(path)))
    lines = difflib.diff_bytes(
        difflib.unified_diff, io.BytesIO(old).readlines(), io.BytesIO(new).readlines(), name, name
    )
    unfinished = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unfinished for line in lines)
