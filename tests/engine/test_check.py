import gc
import subprocess
import sys
import weakref

import pytest

from gradlint import analysis
from gradlint.engine.check import check
from gradlint.rules.catalogue import all_rules
from gradlint.sources.files import Files
from gradlint.sources.reader import Reader

from ..samples import DROPOUT, FLOAT32_CHECK, MAKE_FLOAT32, MAKE_FLOAT64, USES_HELPER


def test_unsaved_text_is_checked_in_place_of_the_file(workspace):
    path = workspace.write("net.py", "")
    (finding,) = check(path, DROPOUT.replace("\n", "\r\n")).findings
    assert (finding.code, finding.name) == ("GRD402", "functional-dropout-ignores-mode")
    assert finding.location[:6] == (str(path), None, 7, 16, 7, 33)
    assert finding.fix.edits == ((None, 7, 32, 7, 32, ", training=self.training"),)


def test_evidence_reaches_into_other_files_saved_or_not(workspace):
    helpers, user = (
        workspace.write("helpers.py", MAKE_FLOAT64),
        workspace.write("u.py", USES_HELPER),
    )
    assert check(user).findings == ()
    (finding,) = check(user, files=Files({helpers: MAKE_FLOAT32})).findings
    assert (str(helpers), 5) in [(at.path, at.line) for at, _ in finding.evidence]


def test_the_hosts_interpreter_is_left_as_it_was(workspace):
    before = sys.getrecursionlimit(), gc.isenabled()
    check(workspace.write("net.py", DROPOUT))
    assert (sys.getrecursionlimit(), gc.isenabled()) == before


def test_a_failing_rule_is_named_and_the_others_run(workspace, monkeypatch):
    monkeypatch.setattr(all_rules()["GRD901"].load(), "check", lambda self, facts: 1 / 0)
    workspace.write("net.py", DROPOUT)
    outcome = workspace.run("--exit-zero")
    assert outcome.places == ["net.py:7:16: GRD402"]
    assert "net.py: internal error in rule GRD901: ZeroDivisionError" in outcome.err
    assert outcome.status == 2
    monkeypatch.undo()
    assert not list(workspace.cache.glob("*.entry"))


def test_a_rule_is_not_run_on_a_file_that_lacks_what_it_reads(workspace, monkeypatch):
    monkeypatch.setattr(all_rules()["GRD101"].load(), "check", lambda self, facts: 1 / 0)
    assert not check(workspace.write("net.py", DROPOUT)).errors
    assert check(workspace.write("check.py", FLOAT32_CHECK)).errors


def test_a_gradcheck_at_the_top_level_leaves_the_definitions_their_depth(workspace):
    training = """
def fit(batches):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        model(x).sum().backward()
        optimizer.step()
"""
    findings = check(workspace.write("both.py", FLOAT32_CHECK + training)).findings
    assert [finding.code for finding in findings] == ["GRD101", "GRD701"]


def test_a_failing_analysis_spares_other_files(workspace, monkeypatch):
    real = analysis.analyse
    monkeypatch.setattr(
        analysis, "analyse", lambda s, *rest: {}["key"] if s.path.name == "a.py" else real(s, *rest)
    )
    workspace.write("a.py", "")
    workspace.write("b.py", FLOAT32_CHECK)
    outcome = workspace.run()
    assert (outcome.status, outcome.places) == (2, ["b.py:4:1: GRD101"])
    assert "a.py: internal error in the analysis: KeyError" in outcome.err


@pytest.mark.parametrize(
    "text",
    [
        "def f(x):\n    return f(f(x)) + f(x)\nf(1)\n",
        "class A(B): pass\nclass B(A): pass\nA().forward(1)\n",
        "from other import value\nvalue()\n",
        "n = 9 ** 9 ** 9\ns = 'a' * 10 ** 12\nm = 1 << 10 ** 12\nz = [0] * 10 ** 12\n",
    ],
    ids=["recursion", "inheritance cycle", "import cycle", "huge constants"],
)
def test_code_that_could_run_for_ever_ends(workspace, text):
    workspace.write("other.py", "from net import value\n")
    result = check(workspace.write("net.py", DROPOUT + text))
    assert ([finding.code for finding in result.findings], result.errors) == (["GRD402"], ())


def test_a_removed_api_in_an_imported_file_is_left_to_that_file(workspace):
    helper = workspace.write(
        "helper.py",
        "import torch\ndef first(data):\n"
        "    return iter(torch.utils.data.DataLoader(data)).next()\n",
    )
    text = "import torch\nfrom helper import first\nfirst(torch.ones(2)).sum().backward()\n"
    result = check(workspace.write("main.py", text))
    assert (result.errors, result.findings) == ((), ())
    assert [finding.code for finding in check(helper).findings] == ["GRD901"]


def test_a_check_without_findings_runs_few_of_the_modules_that_build_fixes(workspace):
    script = """
import sys, types, pathlib
from gradlint.engine.check import check
assert check(pathlib.Path(sys.argv[1])).errors == ()
print(*(name for name, module in sys.modules.items() if type(module) is types.ModuleType))
"""
    command = [sys.executable, "-c", script, workspace.write("empty.py", "import torch\n")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "gradlint.rules.api.removed_api" in loaded
    assert "gradlint.rules.repairs.modernising" not in loaded


def test_a_reader_is_freed_without_a_collection(workspace):
    """It outlives the collection that ends its check, and holds every tree that was read."""
    reader = Reader()
    reader.open(workspace.write("net.py", DROPOUT))
    reader.neighbours()
    left = weakref.ref(reader)
    del reader
    assert left() is None
