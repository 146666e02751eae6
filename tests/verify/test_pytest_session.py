"""`pytest --gradlint`, with the real pytest."""

import json
import subprocess
import sys

import pytest

TESTS = """\
import pytest, torch
from torch.autograd import gradcheck

x = torch.ones(2, dtype=torch.float64, requires_grad=True)
gradcheck(torch.cos, x)

def test_passes(capsys):
    assert gradcheck(lambda x: (x.sin(), x.detach() * 2), x)

def test_fails():
    assert gradcheck(torch.relu, x - 1)

def test_expects_failure():
    assert not gradcheck(torch.relu, x - 1, raise_exception=False)
"""


@pytest.fixture
def run(tmp_path, environment):
    def run(text, *options):
        (tmp_path / "test_it.py").write_text(text)
        command = [sys.executable, "-m", "pytest", "-p", "gradlint.integrations.pytest_plugin"]
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        return subprocess.run(
            [*command, *options], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["one", "xdist"])
def test_outcomes_stay_and_checks_are_explained(run, tmp_path, workers):
    pytest.importorskip("torch")
    if workers:
        pytest.importorskip("xdist")
    done = run(TESTS, "--gradlint", "--gradlint-json=out.json", *workers)
    assert "1 failed, 2 passed" in done.stdout
    assert "test_it.py:8:1: check passed, but the gradient is WRONG" in done.stdout
    assert "4 checks: 2 passed, 2 failed" in done.stdout
    results = {r["line"]: r for r in json.loads((tmp_path / "out.json").read_text())}
    assert (results[11]["test"], results[11]["causes"][0]["kind"]) == (
        "test_it.py::test_fails",
        "kink",
    )


def test_without_the_flag_nothing_is_loaded(run):
    test = "import sys\ndef test(): assert not {'torch', 'gradlint.verify'} & set(sys.modules)\n"
    done = run(test)
    assert (done.returncode, "= gradlint =" in done.stdout) == (0, False)
