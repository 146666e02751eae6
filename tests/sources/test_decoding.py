import ast
import itertools

import pytest

from gradlint.sources.parsing import parse, round_trips

from ..samples import DROPOUT, DROPOUT_FIXED

ADVICE = "; save the file as UTF-8"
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
        ("x = 1\n".encode("utf-16"), "1:1", f"invalid or missing encoding declaration{ADVICE}"),
        ("x = 1\n".encode("utf-16-be"), "1:1", f"NUL byte in the code{ADVICE}"),
        ("x = 1\n".encode("utf-32"), "1:1", ADVICE),
        (b"x = 1\r\ny = '\xe9'\n", "2:6", "'utf-8' codec can't decode byte 0xe9"),
        (b"x = 1\n# coding: latin-1\ny = '\xe9'\n", "3:6", f"invalid continuation byte{ADVICE}"),
        (b"#!/bin/python\n# coding: klingon\n", "1:1", f"unknown encoding: klingon{ADVICE}"),
        (b"\xef\xbb\xbf# coding: latin-1\n", "1:1", f"encoding problem: utf-8{ADVICE}"),
        (b"# coding: hex\n", "1:1", "'hex' is not a text encoding"),
        (b"x = 1\ny = '\0'\n", "2:6", "NUL byte"),
        (b"if x:\n\ty = 1\n z = 2\n", "3:", "syntax error: unindent does not match"),
        (b"if x:\n\ty = 1\n        z = 2\n", "3:", "inconsistent use of tabs and spaces"),
        (b"!pip install a\nx = (1,\ny = 2\n", "2:5", "syntax error"),
        (b"x = 1\n, y\n", "2:1", "syntax error"),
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


def test_every_mixture_of_tabs_and_spaces_that_python_takes_is_parsed():
    indents = [" ", "    ", "\t", " \t", "  \t", "\t ", "    \t", "\t    ", " \t\t", " " * 8]
    valid = 0
    for outer, inner, back in itertools.product(indents, repeat=3):
        text = f"def f():\n{outer}if a:\n{inner}x = '''\n\tkept'''\n{back}y = 1\n"
        try:
            expected = ast.dump(ast.parse(text))
        except IndentationError:
            continue
        valid += 1
        tree = parse(text)
        assert ast.dump(ast.parse(tree.code)) == expected and round_trips(tree, text), text
    assert valid > 30


@pytest.mark.parametrize(("outer", "inner"), [("\t", " \t\t"), ("    ", "\t    "), ("  ", "  \t")])
def test_mixed_indents_are_checked_and_survive_a_fix(workspace, outer, inner):
    def indented(text):
        return text.replace("    def", f"{outer}def").replace("        return", f"{inner}return")

    path = workspace.write("net.py", indented(DROPOUT))
    assert workspace.run().places == [f"net.py:7:{len(inner) + 8}: GRD402"]
    assert workspace.run("--fix", "--unsafe-fixes").status == 0
    assert path.read_text() == indented(DROPOUT_FIXED)


EXPORTED = """\
!pip install -q timm 'a(' \\
    b
%matplotlib inline
pip install einops
for name in ("a", "b"):
    !unzip {name}.zip
    %cd ..
listing = !ls
share = (7
% 2)
"""


def test_a_script_exported_from_colab_is_checked_and_fixed(workspace):
    path = workspace.write("net.py", EXPORTED + DROPOUT)
    assert workspace.run().places == ["net.py:17:16: GRD402"]
    assert workspace.run("--fix", "--unsafe-fixes").status == 0
    assert path.read_text() == EXPORTED + DROPOUT_FIXED
