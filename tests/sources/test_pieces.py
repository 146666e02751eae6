"""A file that is parsed definition by definition is the same as one that is parsed whole."""

import argparse
import asyncio.base_events
import dataclasses
import subprocess
import sys
from pathlib import Path

import libcst as cst
import pytest

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import globals_of
from gradlint.engine.check import check
from gradlint.sources.errors import SourceError
from gradlint.sources.pieces import cut, uncut
from gradlint.sources.reader import Reader
from gradlint.sources.source import Source

PATH = Path("module.py")
AWKWARD = [
    "",
    "# only a comment",
    'def a():\n    """\ndef inside_a_string():\n    """\nclass B: pass\n',
    "@first(\n1,\nx=2)\n# between\n@second\n\nasync def a(\nx,\n):\n    pass\n# after\nx = 1",
    "x = (a\n@ b)\ndef f(): pass\n",
    "def a():\n    return 1 + \\\n2\ndef b(): pass\n'text'\n(c, d) = 1, 2\n",
    "def a(): pass\n\fdef b(): pass\n",
    "def a():\n\tpass\n# ends in a backslash \\\ndef b():\n\tpass\n",
    "if x:\n    def a(): pass\nelse:\n    a = 1\ndef a(): pass\ndefine = classic = 1\n",
    "def a():\n    return f'{'''\ndef b(): pass\n'''}'\ndef c(): pass\n",
]
REAL = [Path(module.__file__) for module in (argparse, asyncio.base_events, dataclasses)]


def outline(source):
    nodes = (node for top in source.tree.body for node in syntax.walk(top))
    return [(type(node), source.span(node)) for node in nodes]


@pytest.mark.parametrize("text", AWKWARD + REAL)
def test_nodes_and_places_are_those_of_one_parse(text):
    text = text.read_text("utf-8") if isinstance(text, Path) else text
    source, whole = Source.from_text(text, PATH), Source(PATH, text, [uncut(text)], text)
    assert "".join(piece.text for piece in cut(text)) == text
    assert outline(source) == outline(whole)
    assert (source.round_trips, source.indent) == (whole.round_trips, whole.indent)


def test_only_the_definitions_that_are_used_are_parsed():
    source = Source.on_demand("import a\ndef f(): pass\n@a\nclass C: pass\ndef g(): pass\n", PATH)
    (found,) = globals_of(source).of("C")
    assert source.code(found) == "class C: pass"
    assert [piece.is_parsed for piece in source.pieces] == [True, False, True, False]


def test_an_edit_keeps_the_other_definitions_and_moves_their_places(workspace):
    path = workspace.write("a.py", "def f(): pass\ndef g(): pass\n")
    f, g = Reader().open(path).tree.body
    edited = Reader().open(path, "def f(): return\ndef g(): pass\ndef g(): pass\n")
    new_f, *copies = edited.tree.body
    assert new_f is not f and copies[0] is g and copies[1] is not g
    assert [edited.position(edited.span(node)[0]).line for node in copies] == [2, 3]


def test_an_error_is_placed_in_the_whole_file():
    with pytest.raises(SourceError) as raised:
        Source.from_text("def f(): pass\n\ndef g():\n    x = = 1\n", PATH)
    assert raised.value.line == 4


@pytest.mark.parametrize("order", [("main.py", "data.py"), ("data.py", "main.py")])
def test_a_broken_definition_is_unknown_and_hides_no_other(workspace, order):
    made = "    return torch.randn(3, requires_grad=True)\n"
    workspace.write("data.py", f"import torch\ndef good():\n{made}def bad():\n    print x\n{made}")
    calls = (f"torch.autograd.gradcheck(torch.sin, data.{name}())\n" for name in ("good", "bad"))
    workspace.write("main.py", "import torch, data\n" + "".join(calls))
    found = {name: check(workspace.root / name).findings for name in order}
    places = {name: [(f.code, f.location.line) for f in found[name]] for name in order}
    assert places == {"main.py": [("GRD101", 2)], "data.py": [("GRD001", 5)]}


def test_a_process_of_our_own_builds_the_same_tree():
    script = (
        "import sys; from gradlint.engine.starting import take_over_process; take_over_process()\n"
        "from gradlint.sources.parsing import parse; print(parse(sys.stdin.read()))"
    )
    text = Path(__file__).read_text("utf-8")
    done = subprocess.run(
        [sys.executable, "-c", script], input=text, capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{cst.parse_module(text)}\n"
