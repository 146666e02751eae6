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
    readme = tmp_path / "README.md"
    readme.write_text("before\n<!-- rules:start -->\nold\n<!-- rules:end -->\nafter\n")
    assert generate("--check", "--root", tmp_path).returncode == 1
    generate("--root", tmp_path)
    assert {page.stem for page in (tmp_path / "rules").iterdir()} == set(all_rules())
    lines = readme.read_text().splitlines()
    assert (lines[0], lines[-1], "old" in lines) == ("before", "after", False)
    assert re.fullmatch(
        r"\| \[GRD002]\(rules/GRD002.md\) \| unused-noqa .* off \| yes \|", lines[5]
    )
