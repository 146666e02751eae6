import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradlint.rules
from gradlint.rules.catalogue import all_rules

ROOT = Path(__file__).parents[2]
SECTIONS = ["Why it matters", "Example", "Use instead", "Silent on"]


def generate(*arguments):
    script = ROOT / "scripts" / "generate_rule_pages.py"
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("code", all_rules())
def test_what_is_read_as_text_matches_the_class(code):
    info = all_rules()[code]
    rule = info.load()
    assert (info.code, info.name, info.opt_in) == (rule.code, rule.name, rule.opt_in)
    assert info.reads == tuple(rule.reads.split())
    assert info.file.stem == info.name.replace("-", "_")
    assert info.docstring == inspect.cleandoc(rule.__doc__)
    assert re.findall(r"^## (.*)", info.docstring, re.M) == SECTIONS + ["Fix"] * info.fixable


def test_no_rule_module_is_overlooked():
    modules = Path(gradlint.rules.__file__).parent.glob("*/[!_]*.py")
    expected = {module for module in modules if module.parent.name != "repairs"}
    assert {info.file for info in all_rules().values()} == expected


def test_the_pages_are_fresh():
    done = generate("--check")
    assert done.returncode == 0, f"run scripts/generate_rule_pages.py\n{done.stdout}{done.stderr}"


def test_stale_pages_are_found_and_rewritten(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "GRD999.md").write_text("gone")
    readme, index = tmp_path / "README.md", tmp_path / "rules" / "README.md"
    for page in (readme, index):
        page.write_text("before\n<!-- rules:start -->\nold\n<!-- rules:end -->\nafter\n")
    assert generate("--check", "--root", tmp_path).returncode == 1
    generate("--root", tmp_path)
    assert {page.stem for page in (tmp_path / "rules").iterdir()} == {*all_rules(), "README"}
    for page in (readme, index):
        lines = page.read_text().splitlines()
        assert (lines[0], lines[-1], "old" in lines) == ("before", "after", False)
    assert re.findall(r"^\| \[(GRD\d+)]", index.read_text(), re.M) == list(all_rules())
    assert re.search(r"\[GRD002]\(GRD002.md\) \| unused-noqa .* off \| yes \|", index.read_text())
    assert re.search(r"#grd0-the-run-itself\) .* \| 2 \| 1 \|\n", readme.read_text())


def test_the_readme_shows_a_real_finding():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    command = [sys.executable, "-m", "gradlint", "--no-cache", "--output-format=full", "examples"]
    assert shown in subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
