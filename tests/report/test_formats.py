import json
import os

import click
import pytest

from gradlint.engine.findings import Finding, Location, Note, Repair, TextEdit
from gradlint.report import concise, full, github, sarif
from gradlint.report import json as json_format

from ..samples import DROPOUT


@pytest.fixture
def finding(workspace):
    here, there = str(workspace.root / "t.py"), str(workspace.root / "lib" / "make.py")
    return Finding(
        "GRD101",
        "`x` is float32",
        "use float64",
        Location(here, None, 10, 9, 11, 6, ("\tassert gradcheck(f,", "\t\t(x))")),
        (
            Note(Location(here, None, 9, 6, 9, 12, ("\t字 = make()",)), "made here"),
            Note(Location(there, None, 2, 8, 2, 16, ("return randn(3)",)), "float32"),
        ),
        Repair("add a dtype", False, (TextEdit(None, 9, 11, 9, 11, "double"),)),
    )


def in_cell(finding):
    return finding._replace(location=finding.location._replace(cell=3), evidence=())


def test_full(finding):
    assert click.unstyle(full.render([finding])) == (
        "t.py:10:9: GRD101 `x` is float32\n"
        "   |\n"
        " 9 |     字 = make()\n"
        "   |          ------ made here\n"
        "10 |     assert gradcheck(f,\n"
        "   |            ^^^^^^^^^^^^\n"
        "11 |         (x))\n"
        "   |         ^^^\n"
        "  --> lib/make.py\n"
        " 2 | return randn(3)\n"
        "   |        -------- float32\n"
        "   = help: use float64\n"
        "   = fix: add a dtype (--fix --unsafe-fixes)\n"
        "\n"
    )


def test_concise(finding):
    assert concise.render([finding, in_cell(finding)]) == (
        "t.py:10:9: GRD101 `x` is float32\nt.py:cell 3:10:9: GRD101 `x` is float32\n"
    )


def test_json(finding):
    edit = {"cell": None, "line": 9, "column": 11, "end_line": 9, "end_column": 11}
    assert json.loads(json_format.render([finding])) == [
        {
            "code": "GRD101",
            "name": "gradcheck-low-precision",
            "message": "`x` is float32",
            "remedy": "use float64",
            "path": "t.py",
            "cell": None,
            "line": 10,
            "column": 9,
            "end_line": 11,
            "end_column": 6,
            "evidence": [
                {"path": "t.py", "cell": None, "line": 9, "column": 6, "message": "made here"},
                {"path": "lib/make.py", "cell": None, "line": 2, "column": 8, "message": "float32"},
            ],
            "fix": {"title": "add a dtype", "safe": False, "edits": [{**edit, "text": "double"}]},
        }
    ]


def test_github_escapes_and_names_files_from_the_repository_root(workspace, monkeypatch):
    path = workspace.write("src/a,b:c%\n.py", "")
    monkeypatch.chdir("src")
    at = Location(str(path), None, 1, 2, 1, 5)
    assert github.render([Finding("GRD101", "100%0A\r\n::stop::", "mend", at)]) == (
        "::error title=GRD101 gradcheck-low-precision,file=src/a%2Cb%3Ac%25%0A.py,"
        "line=1,col=2,endLine=1,endColumn=5::"
        "a,b:c%25\\n.py:1:2: GRD101 100%250A%0D%0A::stop::%0Ahelp: mend\n"
    )


def test_github_leaves_out_columns_over_several_lines_and_in_cells(finding):
    several, cell = github.render([finding, in_cell(finding)]).splitlines()
    assert "file=t.py,line=10,endLine=11::" in several and "%0Alib/make.py:2:8: float32" in several
    assert "file=t.py,line=1::t.py:cell 3:10:9" in cell


def test_sarif(finding, workspace):
    odd = finding._replace(location=finding.location._replace(path=str(workspace.root / "é #.py")))
    log = json.loads(sarif.render([finding, in_cell(finding), odd]))
    (run,) = log["runs"]
    plain, cell, encoded = run["results"]
    assert (log["version"], run["columnKind"]) == ("2.1.0", "unicodeCodePoints")
    rules = run["tool"]["driver"]["rules"]
    assert rules[plain["ruleIndex"]]["id"] == plain["ruleId"] == "GRD101"
    for rule in rules:
        assert rule["help"]["text"] and 0 < len(rule["shortDescription"]["text"]) <= 1024
    assert plain["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "t.py"},
        "region": {"startLine": 10, "startColumn": 9, "endLine": 11, "endColumn": 6},
    }
    related = plain["relatedLocations"][1]
    assert related["physicalLocation"]["artifactLocation"] == {"uri": "lib/make.py"}
    assert related["message"] == {"text": "float32"}
    assert plain["fixes"][0]["artifactChanges"][0]["replacements"] == [
        {
            "deletedRegion": {"startLine": 9, "startColumn": 11, "endLine": 9, "endColumn": 11},
            "insertedContent": {"text": "double"},
        }
    ]
    assert cell["message"]["text"].startswith("cell 3:10:9: ") and "fixes" not in cell
    assert (
        encoded["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "%C3%A9%20%23.py"
    )


@pytest.mark.parametrize("output_format", ["concise", "full", "json", "sarif", "github"])
def test_control_characters_never_come_out_raw(workspace, monkeypatch, output_format):
    name = os.fsdecode(b"a\x1b[2J\xff\r.py")
    workspace.write(name, DROPOUT.replace("0.5)", "0.5)  # \x1b]0;title\x07 \x9b \u202e"))
    outcome = workspace.run("--output-format", output_format)
    assert outcome.status == 1 and "[2J" in outcome.out.replace("%5B", "[")
    assert outcome.out.replace("\n", "").isprintable()


def test_statistics(workspace):
    workspace.write("a.py", "def")
    workspace.write("b.py", DROPOUT * 2)
    assert workspace.run("--statistics").out == (
        "2  GRD402  functional-dropout-ignores-mode\n1  GRD001  file-not-checked\n"
    )
    assert [(row["count"], row["fixable"]) for row in workspace.json("--statistics")] == [
        (2, 2),
        (1, 0),
    ]
