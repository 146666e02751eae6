import ast
import inspect
from pathlib import Path

import libcst as cst
import pytest

from gradlint.sources.source import Source


def nodes(source, kind):
    found, pending = [], [source.tree]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if isinstance(node, kind):
            found.append(node)
    return found


def parse(text):
    return Source.from_text(text, Path("module.py"))


@pytest.mark.parametrize(
    ("text", "kind", "codes"),
    [
        ("y = ((a + b))", cst.BinaryOperation, ["a + b"]),
        ("y = ((a, b))", cst.Tuple, ["(a, b)"]),
        ("y = (a), (b),", cst.Tuple, ["(a), (b),"]),
        ("y = (a for a in b)", cst.GeneratorExp, ["(a for a in b)"]),
        ("f( (a) , *b, k = 1 , )", cst.Arg, ["(a)", "*b", "k = 1"]),
        ("def f(a: int = 1 , *b,): pass", cst.Param, ["a: int = 1", "*b"]),
        ("[a , (b),]", cst.Element, ["a", "(b)"]),
        ("# above\nif a:\n\n    b = 1 ; c = 2;  # beside\n", cst.Assign, ["b = 1", "c = 2"]),
        ("\n# above\nb = 1  # beside\n\n", cst.SimpleStatementLine, ["b = 1"]),
        ("@a\n# note\n@b(1)\nasync def f():\n    pass  # end\n", cst.Decorator, ["@a", "@b(1)"]),
        (
            "@a\n# note\nasync def f():\n  pass  # end\n",
            cst.FunctionDef,
            ["async def f():\n  pass"],
        ),
        ("@a\nclass C(B): pass\n", cst.ClassDef, ["class C(B): pass"]),
        ("from a import (b, c)\n", cst.ImportFrom, ["from a import (b, c)"]),
        ("y = f'# {a:#x} \\\\ {g(1)}'", cst.Call, ["g(1)"]),
        ("y = a \\\n  + (  # why\n b)", cst.BinaryOperation, ["a \\\n  + (  # why\n b)"]),
    ],
)
def test_span(text, kind, codes):
    source = parse(text)
    assert [source.code(node) for node in nodes(source, kind)] == codes


@pytest.mark.parametrize(
    "lossy", ["try: pass\nexcept E : pass\n", 'y = f"{x!r }"\n', "\fy = 1\n"], ids=repr
)
def test_spans_hold_where_libcst_loses_characters(lossy):
    source = parse(f"{lossy}last(1)\n")
    assert source.span(nodes(source, cst.Call)[0]) == (len(lossy), len(lossy) + len("last(1)"))


def test_outer_and_header_spans():
    source = parse("def f(\n    a,\n):  # note\n    return ((a))\n")
    (function,), (returned,) = nodes(source, cst.FunctionDef), nodes(source, cst.Return)
    assert source.text[slice(*source.header_span(function))] == "def f(\n    a,\n):"
    assert source.text[slice(*source.outer_span(returned.value))] == "((a))"


def test_positions_count_code_points_and_only_line_feeds():
    source = parse('a = "\u2028\f"\ns = "é😀"; f()\n')
    assert source.position(source.span(nodes(source, cst.Call)[0])[0]) == (2, 11, None)


def test_every_call_in_a_real_module_lies_where_python_says():
    text = inspect.getsource(ast)
    source = parse(text)
    ours = {
        tuple(source.position(offset)[:2] for offset in source.span(call))
        for call in nodes(source, cst.Call)
    }
    tree = ast.parse(text)
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr))
    misplaced = {inner for string in strings for inner in ast.walk(string)}  # before Python 3.12
    theirs = {
        ((call.lineno, call.col_offset + 1), (call.end_lineno, call.end_col_offset + 1))
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and call not in misplaced
    }
    assert len(theirs) > 100
    assert theirs <= ours
