import random
import sys

import pytest

from gradlint.sources import limits
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import check_nesting

from ..samples import DROPOUT, PARSER_KILLER, USES_HELPER

CHAINS = {
    "sum": lambda links: "x = a" + " + a" * links,
    "sum of calls": lambda links: "x = f(1.5e-3)" + " + a.f(1.5e-3)" * links,
    "or": lambda links: "x = a" + " or a" * links,
    "not": lambda links: "x = " + "not " * links + "a",
    "conditional": lambda links: "x = " + "a if b else " * links + "a",
    "methods": lambda links: "x = a" + ".f(1, 2)" * links,
    "subscripts": lambda links: "x = a" + "[0]" * links,
    "wrapped": lambda links: "x = (a" + "\n + a" * links + ")",
    "continued": lambda links: "x = a" + " \\\n + a" * links,
    "elif": lambda links: "if a:\n    pass\n" + "elif a:\n    if b: pass\n" * links,
}


@pytest.mark.parametrize("shape", CHAINS)
def test_a_chain_is_checked_up_to_its_limit_and_refused_past_it(workspace, shape):
    workspace.write("at.py", f"{DROPOUT}{CHAINS[shape](500)}\n")
    workspace.write("past.py", f"{CHAINS[shape](501)}\n")
    at, past = workspace.run().out.splitlines()
    if shape == "methods" and sys.version_info[:2] == (3, 12) and "GRD001" in at:
        assert "nested too deeply" in at  # early 3.12 has a low, fixed limit on C recursion
    else:
        assert at.startswith("at.py:7:16: GRD402")
    assert "GRD001" in past and "chain limit of 500" in past


def test_brackets_are_checked_up_to_their_limit(workspace):
    workspace.write("at.py", "x = " + "f(" * 100 + ")" * 100)
    workspace.write("past.py", "\nx = " + "[" * 101 + "]" * 101)
    assert workspace.run().out == (
        "past.py:2:105: GRD001 file not checked: brackets pass the nesting limit of 100\n"
    )


def test_chains_add_up_across_brackets():
    with pytest.raises(SourceError, match="chain limit"):
        check_nesting("x = " + ("a + " * 200 + "(") * 3 + "a)))")


@pytest.mark.parametrize(
    "text",
    [
        "x = [" + "-1.0 + a.b, " * 2000 + "]",
        "x = '" + "(+" * 2000 + "'  # " + "[" * 2000,
        'x = """\n' + "((( a + \n" * 2000 + '"""',
        "if a: pass\nelif b: pass\n" * 2000,
        "x = a + b\n" * 2000,
    ],
    ids=["table", "string and comment", "long string", "many ifs", "many statements"],
)
def test_long_but_flat_code_passes(text):
    assert check_nesting(text) is False


def test_the_size_limit_can_be_moved(workspace):
    workspace.write("big.py", DROPOUT + "#" * 2 * 1024 * 1024)
    assert "size limit of 2,097,152 (max-file-size)" in workspace.run().out
    workspace.configure("max-file-size = 3_000_000")
    assert workspace.run().places == ["big.py:7:16: GRD402"]


def test_a_file_that_kills_the_parser_spares_its_importer_and_the_rest(workspace):
    workspace.write("helpers.py", PARSER_KILLER)
    workspace.write("user.py", DROPOUT + USES_HELPER)
    outcome = workspace.run()
    assert outcome.places == ["helpers.py:1:1: GRD001", "user.py:7:16: GRD402"]
    assert "parser crashed" in outcome.out


@pytest.mark.parametrize(
    "text",
    ['x = f"{' + "a+\n" * 9 + 'a}"', "x = " + "lambda a, b: " * 600 + "a"],
    ids=["f-string over many lines", "lambdas"],
)
def test_nesting_that_the_scan_cannot_follow_is_flagged(text):
    assert check_nesting(text) is True


def test_the_quick_bound_passes_nothing_that_the_scan_refuses(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHAIN", 12)
    generator, passed = random.Random(0), 0
    for _ in range(3000):
        code = "".join(generator.choices(["(", ")", ",", "+", "a", ".b", " if ", ""], k=18))
        if limits._is_surely_shallow(code.encode()):
            limits._check_statement(code, code.encode(), 0, len(code))
            passed += 1
    assert 10 < passed < 3000
