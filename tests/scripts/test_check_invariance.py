import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..samples import DROPOUT, FLOAT32_CHECK, notebook

ROOT = Path(__file__).parents[2]


def run(*arguments, package=ROOT):
    command = [sys.executable, ROOT / "scripts" / "check_invariance.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(package)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_the_same_findings_pass(workspace):
    workspace.write("a.ipynb", notebook(FLOAT32_CHECK))
    workspace.write("net.py", DROPOUT)
    workspace.write("clean.py", "")
    done = run(workspace.root)
    assert done.returncode == 0, done.stderr
    assert [line.partition(": ")[2] for line in done.stdout.splitlines()] == [
        "2 findings in 3 files",
        "2 findings, 0 files differ",
        "2 findings, 0 files differ",
    ]


def test_a_finding_that_needs_company_is_shown(workspace, tmp_path_factory):
    package = tmp_path_factory.mktemp("broken")
    shutil.copytree(ROOT / "gradlint", package / "gradlint")
    with (package / "gradlint/engine/batch.py").open("a") as batch:
        batch.write("\n_run = Batch.run\n")
        batch.write("Batch.run = lambda b, paths, *r: _run(b, paths if len(paths) > 1 else [], *r)")
    workspace.write("net.py", DROPOUT)
    workspace.write("clean.py", "")
    done = run(workspace.root, package=package)
    *_, summary, row = done.stdout.splitlines()
    assert (done.returncode, summary) == (1, "alone: 0 findings, 1 files differ")
    assert row.startswith('- {"code": "GRD402"')


def test_a_folder_without_code_is_an_error(workspace):
    done = run(workspace.root)
    assert done.returncode == 2
    assert "no file to check" in done.stderr
