import json
from pathlib import Path

import pytest

from gradlint.sources.notebook import read_notebook

from ..samples import DROPOUT, notebook

MAKE = "import torch\nx = torch.randn(3, requires_grad=True)"
CHECK = "y = 1\ntorch.autograd.gradcheck(torch.sin, (x,))"


def read(*cells):
    return read_notebook(notebook(*cells), Path("/nb.ipynb"), 10_000)


def test_values_flow_across_cells_which_count_markdown_too(workspace):
    workspace.write("nb.ipynb", notebook("md:# Title", MAKE, "", "md:text", CHECK))
    assert workspace.run().places == ["nb.ipynb:cell 5:2:1: GRD101"]
    (finding,) = workspace.json()
    assert (finding["cell"], finding["line"], finding["end_line"]) == (5, 2, 2)
    assert (2, 2) in [(step["cell"], step["line"]) for step in finding["evidence"]]


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\n!pip install 'a(' \\\n  b\nz = 1",
        "for i in range(3):\n    !echo it's $i\n    %time f(i)",
        "torch.randn?\n??torch.randn\ntorch.*norm*?",
        "pip install torch\ncd ..\nls -la",
        "a, b = !ls\nc = %env HOME",
        "if x: y = !echo it's\nelse: y[f(k=1)] = %env HOME",
        "z = 1; y: list = !ls (",
        "%sql\nSELECT * FROM runs WHERE loss < 1",
        "%md\n# Results\nThey are good.",
        "%sh ls\necho $(date)",
        "%scala\nval x = 1",
        "%%bash\necho (",
        "\n%%writefile a.py\ndef",
        "%%time\nz = 1",
        "%%capture out\n  z = 1",
        "  z = 1\n  w = 2",
        "await f()",
        "z = 1 # no line end \\",
    ],
)
def test_ipython_syntax_is_no_error(workspace, cell):
    workspace.write("nb.ipynb", notebook(MAKE, cell, CHECK))
    assert workspace.run().places == ["nb.ipynb:cell 3:2:1: GRD101"]


@pytest.mark.parametrize(
    "cell",
    [
        "z = (a\n% b\n!= c)",
        "z = '''\n!ls\n%a?\n'''",
        "z = a \\\n% b",
        "ls = 1\ncat (a)",
        "print('loss = %f' % a)",
        "z %= a; z = a != b",
    ],
)
def test_python_that_looks_like_a_magic_is_kept(cell):
    assert read(cell).text == f"{cell}\n"


@pytest.mark.parametrize(
    "cell", ["x = !ls", "if 1: x = !ls", "%time x = x.double()", "%%time\nx = x.double()"]
)
def test_magics_can_rebind_a_name(workspace, cell):
    workspace.write("nb.ipynb", notebook(MAKE, cell, CHECK))
    assert workspace.run().places == []


def test_a_broken_cell_spares_the_others(workspace):
    workspace.write("nb.ipynb", notebook(MAKE, "z = 1\nf(", ")", CHECK, "f(  # noqa: GRD001"))
    assert workspace.run().places == [
        "nb.ipynb:cell 2:2:2: GRD001",
        "nb.ipynb:cell 3:1:1: GRD001",
        "nb.ipynb:cell 4:2:1: GRD101",
    ]


def test_only_a_cells_last_expression_ends_it():
    source = read("a\nb  # shown", "c\nd = 1", "if e:\n    f", "g; h")
    lines = [line for line in source.tree.body if hasattr(line, "trailing_whitespace")]
    small = [statement for line in lines for statement in line.body]
    assert [source.code(s) for s in small if source.ends_cell(s)] == ["b", "h"]


def test_other_languages_are_skipped_and_outputs_do_not_count(workspace):
    workspace.write("r.ipynb", notebook("x <- function(a) {", language="R"))
    document = json.loads(notebook(DROPOUT))
    document["cells"][0] |= {"source": DROPOUT, "outputs": [{"text": "x" * 3_000_000}]}
    workspace.write("big.ipynb", b"\xef\xbb\xbf" + json.dumps(document).encode())
    assert workspace.run().places == ["big.ipynb:cell 1:7:16: GRD402"]


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        ("", "empty file"),
        ('{"cells": [\n<<<<<<< HEAD', "nb.ipynb:2:1: GRD001 file not checked: the notebook is not"),
        ('{"nbformat": 3, "worksheets": []}', "nbformat 3"),
        ("[]", "no list of cells"),
        ('{"cells": [1]}', "cell 1 is not a JSON object"),
        ('{"cells": [{"cell_type": "code", "source": null}]}', "cell 1 is not text"),
        ('{"cells": [{"cell_type": "code", "source": "\\ud800"}]}', "lone surrogate"),
    ],
)
def test_a_bad_notebook_says_why(workspace, document, reason):
    workspace.write("nb.ipynb", document)
    outcome = workspace.run()
    assert reason in outcome.out
    assert outcome.status == 1


def with_metadata(metadata, *cells):
    return json.dumps(json.loads(notebook(*cells)) | {"metadata": metadata})


@pytest.mark.parametrize(
    "metadata",
    [
        {
            "kernelspec": {"language": "", "name": "pysparkkernel"},
            "language_info": {"name": "pyspark"},
        },
        {"kernelspec": {"language": "pyspark", "name": "pyspark"}},
    ],
)
def test_a_pyspark_kernel_runs_python(workspace, metadata):
    workspace.write("nb.ipynb", with_metadata(metadata, f"%%local\n{MAKE}", CHECK))
    assert workspace.run().places == ["nb.ipynb:cell 2:2:1: GRD101"]


@pytest.mark.parametrize(("language", "plain"), [("python", "z = 1"), ("sql", "SELECT 1 FROM t")])
def test_databricks_gives_each_cell_a_language(workspace, language, plain):
    metadata = {"application/vnd.databricks.v1+notebook": {"language": language}}
    cells = f"%python\n{MAKE}", "%sh\nx=1", plain, f"%python\n{CHECK}"
    workspace.write("nb.ipynb", with_metadata(metadata, *cells))
    assert workspace.run().places == ["nb.ipynb:cell 4:3:1: GRD101"]


def test_python_below_a_line_of_sql_is_checked_in_jupyter(workspace):
    workspace.write("nb.ipynb", notebook(f"%sql SELECT 1\n{MAKE}", CHECK))
    assert workspace.run().places == ["nb.ipynb:cell 2:2:1: GRD101"]
