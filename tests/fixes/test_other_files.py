"""Fixes that rest on how other files use the code."""

import pytest

from ..samples import LEGACY, LEGACY_FIXED, USES_LEGACY_BY_HAND, notebook

CALLS_IT = "from ops import Sign\ny = Sign()(x)\n"


def test_the_message_names_the_use_and_the_fix_follows_once_that_is_mended(workspace):
    path = workspace.write("ops.py", LEGACY)
    workspace.write("main.py", USES_LEGACY_BY_HAND)
    outcome = workspace.run("--fix", "ops.py")
    assert (outcome.status, path.read_text()) == (1, LEGACY)
    assert "ops.py:5:5: GRD201 not fixed" in outcome.err and "use at main.py:2:5" in outcome.err
    workspace.write("main.py", "from ops import Sign\ny = Sign.apply(x)\n")
    assert (workspace.run("--fix", "ops.py").status, path.read_text()) == (0, LEGACY_FIXED)


def test_a_migration_goes_on_into_the_files_that_call_an_instance(workspace):
    path, user = workspace.write("ops.py", LEGACY), workspace.write("main.py", CALLS_IT)
    assert workspace.run("--fix").status == 0
    assert (path.read_text(), user.read_text()) == (LEGACY_FIXED, CALLS_IT.replace("()", ".apply"))


@pytest.mark.parametrize(
    "files",
    [
        {"deep/er/run.py": "import ops\nop = ops.Sign()\nop.backward(g)\n"},
        {"run.py": "from ops import Sign as S\nS().forward(x)\n"},
        {"run.py": "from ops import *\nSign().forward(x)\n"},
        {"run.py": "import ops\ngetattr(ops, 'Sign')().forward(x)\n"},
        {"run.py": "from ops import Sign\ndef make(): return Sign()\nmake().forward(x)\n"},
        {"run.py": "from ops import Sign\nOPS = {'sign': Sign}\n"},
        {"run.py": "import importlib\nimportlib.import_module(name).Sign().forward(x)\n"},
        {"pkg/__init__.py": "from ops import *\n", "pkg/a.py": "from . import Sign\nf(Sign())\n"},
        {"a.py": "from ops import Sign\nsign = Sign()\n", "b.py": "import a\na.sign.forward(x)\n"},
        {"run.ipynb": notebook("!ls", USES_LEGACY_BY_HAND)},
        {"excluded/run.py": USES_LEGACY_BY_HAND},
        {"run.py": "from ops import Sign\nprint 'cannot be read'\n"},
    ],
)
def test_a_use_is_found_however_it_is_reached(workspace, files):
    workspace.configure('extend-exclude = ["excluded"]')
    path = workspace.write("ops.py", LEGACY)
    for name, text in files.items():
        workspace.write(name, text)
    assert "held back" in workspace.run("--fix", "ops.py").err
    assert path.read_text() == LEGACY


@pytest.mark.parametrize(
    "files",
    [
        {"other.py": "class Sign: pass\nSign().forward(x)\n"},
        {"other.py": LEGACY, "run.py": "import ops\nfrom other import Sign\nSign().forward(x)\n"},
        {"run.py": "from ops import Sign\n__all__ = ['Sign']\nop: Sign = Sign.apply  # Sign()\n"},
        {"run.py": "from ops import Sign\nclass Same(Sign): pass\nSame.apply(x)\n"},
        {".venv/lib/run.py": USES_LEGACY_BY_HAND},
    ],
)
def test_what_would_not_break_holds_nothing_back(workspace, files):
    path = workspace.write("ops.py", LEGACY)
    for name, text in files.items():
        workspace.write(name, text)
    assert (workspace.run("--fix", "ops.py").status, path.read_text()) == (0, LEGACY_FIXED)


def test_no_output_hands_on_the_fix_even_from_the_cache(workspace):
    workspace.write("ops.py", LEGACY)
    assert workspace.run().status == 1 and workspace.json()[0]["fix"]
    workspace.write("main.py", USES_LEGACY_BY_HAND)
    assert workspace.json("ops.py")[0]["fix"] is None
    assert '"fixes"' not in workspace.run("--output-format", "sarif", "ops.py").out
    outcome = workspace.run("--diff", "ops.py")
    assert outcome.out == "" and "held back" in outcome.err


def test_without_a_root_the_files_of_the_run_are_searched(workspace):
    (workspace.root / ".git").rmdir()
    path = workspace.write("lib/ops.py", LEGACY)
    workspace.write("main.py", USES_LEGACY_BY_HAND.replace("ops", "lib.ops"))
    assert "held back" in workspace.run("--fix").err
    assert path.read_text() == LEGACY
