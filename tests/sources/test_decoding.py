import pytest

from ..samples import DROPOUT

ACCENTED = DROPOUT.replace("return F", "é = 'üé'; return F")
SAVED_AS = {
    "bom": b"\xef\xbb\xbf" + ACCENTED.encode(),
    "crlf": ACCENTED.replace("\n", "\r\n").encode(),
    "lone cr": ACCENTED.replace("\n", "\r").encode(),
    "mixed line ends": ACCENTED.replace("\n", "\r\n", 3).encode(),
    "no final line end": ACCENTED.rstrip().encode(),
    "form feeds": ACCENTED.replace("\n\n\nclass", "\n\f\n\n\fclass").encode(),
    "latin-1": ACCENTED.replace("import torch\n", "# -*- coding: latin-1 -*-\n")
    .replace("F\n\n", "F\nimport torch\n")
    .encode("latin-1"),
    "emacs cookie, lone cr": ACCENTED.replace("import torch\n", "# coding: latin-1-mac\n")
    .replace("F\n\n", "F\nimport torch\n")
    .replace("\n", "\r")
    .encode("latin-1"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_findings_do_not_depend_on_how_a_file_was_saved(workspace, way):
    workspace.write("net.py", SAVED_AS[way])
    assert workspace.run().places == ["net.py:7:26: GRD402"]


def test_a_tab_is_one_column(workspace):
    workspace.write("net.py", DROPOUT.replace("    ", "\t"))
    assert workspace.run().places == ["net.py:7:10: GRD402"]


@pytest.mark.parametrize(
    ("data", "place", "reason"),
    [
        ("x = 1\n".encode("utf-16"), "1:1", "encoded as UTF-16"),
        ("x = 1\n".encode("utf-16-be"), "1:1", "encoded as UTF-16"),
        ("x = 1\n".encode("utf-32"), "1:1", "encoded as UTF-32"),
        (b"x = 1\r\ny = '\xe9'\n", "2:6", "cannot decode byte 0xe9 as UTF-8"),
        (b"x = 1\n# coding: latin-1\ny = '\xe9'\n", "3:6", "cannot decode byte 0xe9 as UTF-8"),
        (b"#!/bin/python\n# coding: klingon\n", "1:1", "unknown encoding `klingon`"),
        (b"# coding: hex\n", "1:1", "cannot decode the file as hex"),
        (b"x = 1\ny = '\0'\n", "2:6", "NUL byte"),
        (b"x = 1\nprint 'x'\n\n# comment\ny = 2\n", "2:1", "Python 2 syntax"),
        (b"x = 1\nraise ValueError, 'x'\n", "2:17", "Python 2 syntax"),
        (b"x = 1\ny = (2,\n\nz = 3\n", "2:5", "syntax error: '(' was never closed"),
        (b"x = 1\ny = 'open\n", "2:5", "syntax error: unterminated string"),
        (b"x = b'a' 'b'\n", "1:", "syntax error"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_the_run_goes_on(workspace, data, place, reason):
    workspace.write("a.py", data)
    workspace.write("net.py", DROPOUT)
    outcome = workspace.run()
    first, second = outcome.out.splitlines()
    assert first.startswith(f"a.py:{place}") and "GRD001" in first and reason in first
    assert second.startswith("net.py:7:16: GRD402")
    assert outcome.status == 1


def test_syntax_newer_than_this_python_is_no_error(workspace):
    workspace.write("new.py", "type Pair[T] = tuple[T, T]\ny = f'{'nested'}'\n")
    assert workspace.run().status == 0
