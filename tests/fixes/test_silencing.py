"""`--add-noqa`."""

import pytest

from ..samples import DROPOUT, notebook

CALL = "F.dropout(x, 0.5)"


@pytest.mark.parametrize(
    ("line", "silenced"),
    [
        (CALL, f"{CALL}  # noqa: GRD402"),
        (f"{CALL}  \t", f"{CALL}  # noqa: GRD402"),
        (f"{CALL} + {CALL}", f"{CALL} + {CALL}  # noqa: GRD402"),
        (f"{CALL}.softmax(0).log()", f"{CALL}.softmax(0).log()  # noqa: GRD402, GRD605"),
        (f"{CALL}  # type: ignore", f"{CALL}  # type: ignore  # noqa: GRD402"),
        (f"{CALL}  # noqa: E501 why", f"{CALL}  # noqa: E501, GRD402 why"),
        ("F.dropout(\n  x, 0.5)", "F.dropout(  # noqa: GRD402\n  x, 0.5)"),
        (f"{CALL} \\\n  + 1", f"{CALL} \\\n  + 1  # noqa: GRD402"),
        (f"{CALL}, '''a\nb'''", f"{CALL}, '''a\nb'''  # noqa: GRD402"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_line_gets_one_comment_that_works(workspace, line, silenced, line_end):
    path = workspace.write("net.py", DROPOUT.replace(CALL, line).replace("\n", line_end))
    outcome = workspace.run("--add-noqa")
    assert (outcome.status, outcome.out, outcome.err) == (0, "", "Added 1 noqa directive.\n")
    assert path.read_bytes().decode() == DROPOUT.replace(CALL, silenced).replace("\n", line_end)
    assert workspace.run("--extend-select", "GRD002").status == 0
    assert workspace.run("--add-noqa").err == "Added 0 noqa directives.\n"


def test_a_notebook_changes_only_in_its_cell(workspace):
    cells = "md:text", "  !ls", DROPOUT.rstrip(), "1"
    path = workspace.write("nb.ipynb", notebook(*cells))
    assert workspace.run("--add-noqa").status == 0
    assert path.read_text() == notebook(
        *(c.replace(CALL, f"{CALL}  # noqa: GRD402") for c in cells)
    )


def test_only_selected_findings_outside_the_baseline_get_one(workspace):
    old = workspace.write("old.py", DROPOUT)
    workspace.run("--write-baseline", "known.json")
    workspace.configure('baseline = "known.json"')
    new = workspace.write("new.py", DROPOUT.replace(CALL, f"{CALL}.softmax(0).log()"))
    workspace.run("--add-noqa", "--select", "GRD4")
    assert (old.read_text(), new.read_text().endswith("# noqa: GRD402\n")) == (DROPOUT, True)
    workspace.run("--add-noqa", "--no-baseline")
    assert old.read_text().endswith("# noqa: GRD402\n")


def test_a_file_that_is_not_checked_is_not_hidden(workspace):
    path = workspace.write("a.py", "def\n")
    outcome = workspace.run("--add-noqa")
    assert (outcome.status, path.read_text()) == (0, "def\n")
    assert "warning: a.py:1:4: GRD001" in outcome.err


def test_what_cannot_take_a_comment_is_named(workspace):
    text = DROPOUT.replace(CALL, f"{CALL}, '# noqa: E501'")
    path = workspace.write("a.py", text)
    workspace.write("b.py", DROPOUT).chmod(0o444)
    outcome = workspace.run("--add-noqa")
    assert (outcome.status, path.read_text()) == (1, text)
    assert "a.py:7:16: GRD402" in outcome.err and "b.py: no noqa added" in outcome.err


@pytest.mark.parametrize("other", ["--fix", "--diff", "--statistics", "--write-baseline=b", "-"])
def test_it_stands_alone(workspace, other):
    path = workspace.write("a.py", DROPOUT)
    assert (workspace.run("--add-noqa", other).status, path.read_text()) == (2, DROPOUT)
