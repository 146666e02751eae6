import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..samples import DROPOUT, FLOAT32_CHECK, SAVED, notebook

ROOT = Path(__file__).parents[2]


def compare(*arguments):
    command = [sys.executable, ROOT / "scripts" / "compare_versions.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def clone(tmp_path):
    """Its commit has GRD402 off by default; its working tree, GRD101."""
    root = tmp_path / "clone"
    shutil.copytree(ROOT / "gradlint", root / "gradlint", ignore=shutil.ignore_patterns("*.pyc"))
    dropout = root / "gradlint/rules/eval_mode/functional_dropout_ignores_mode.py"
    precision = root / "gradlint/rules/gradcheck/gradcheck_low_precision.py"

    def turn_off(rule):
        text = rule.read_text("utf-8")
        rule.write_text(text.replace("    code = ", "    opt_in = True\n    code = "), "utf-8")

    turn_off(dropout)
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "old"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    shutil.copy(ROOT / dropout.relative_to(root), dropout)
    turn_off(precision)
    return root


def test_the_difference_is_listed_by_rule_with_its_source(clone, workspace):
    book = workspace.write("a.ipynb", notebook("md:text", FLOAT32_CHECK))
    net = workspace.write("net.py", DROPOUT)
    workspace.write("same.py", SAVED)
    done = compare("--repository", clone, "--folder", workspace.root)
    lines = [line.partition(": ")[0] for line in done.stdout.splitlines() if line]
    assert lines[:6] == [
        "## GRD101",
        f"- {book}:cell 2:4:1",
        "      torch.autograd.gradcheck(torch.sin, (x,))",
        "## GRD402",
        f"+ {net}:7:16",
        "      return F.dropout(x, 0.5)",
    ]
    assert lines[8:] == ["| GRD101 | 1 | 0 | 0 | 1 | 0 |", "| GRD402 | 0 | 1 | 1 | 0 | 0 |"]
    assert done.returncode == 1

    same = compare("HEAD", "HEAD", "--repository", clone, "--folder", workspace.root)
    assert (same.stdout, same.returncode) == ("No difference (findings: 2).\n", 0)


def test_an_unknown_revision_is_named(clone, tmp_path):
    done = compare("nowhere", "--repository", clone, "--folder", tmp_path)
    assert done.returncode == 2 and "cannot read gradlint at nowhere" in done.stderr
