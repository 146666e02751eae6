"""Jupyter notebooks: their code cells, read as one module."""

import json
import re
from pathlib import Path
from typing import Any

from gradlint.sources import magics
from gradlint.sources.decoding import unify_newlines
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import check_size
from gradlint.sources.parsing import parse
from gradlint.sources.pieces import uncut
from gradlint.sources.source import Cell, Source

_INDENTED = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]+[^\s#]")
_DATABRICKS = "application/vnd.databricks.v1+notebook"
# In Databricks this takes the whole cell. In Jupyter it takes one line, and Python may follow.
_OTHER_LANGUAGE = re.compile(r"\s*%(?:sql|md|md-sandbox|sh|scala|r|fs|run|skip)(?!\S)")
_PYTHON_CELL = re.compile(r"\s*%py(?:thon)?(?!\S)")
_RESAVE = "open the notebook in Jupyter and save it again, or exclude it"


def read_notebook(document: str, path: Path, max_size: int) -> Source:
    cells = {
        number: code for number, code in code_cells(document).items() if magics.is_python(code)
    }
    check_size(sum(len(code.encode(errors="replace")) for code in cells.values()), max_size)
    text, written, placed, broken = [], [], [], []
    offset = 0
    for number, code in cells.items():
        python = magics.neutralise(code, is_cell=True)
        # IPython lets a whole cell be indented.
        opening = "if True:\n" if _INDENTED.match(python) else ""
        try:
            parse(f"{opening}{python}\n")
        except SourceError as error:
            error.cell = number
            error.line = min(max(error.line - opening.count("\n"), 1), code.count("\n") + 1)
            if not _OTHER_LANGUAGE.match(code):
                broken.append(error.with_traceback(None))
            opening, python = "", magics.blank(code)
        offset += len(opening)
        placed.append(Cell(number, offset, offset + len(code)))
        offset += len(code) + 1
        text.append(f"{opening}{python}\n")
        written.append(f"{opening}{code}\n")
    module = "".join(text)
    return Source(path, module, [uncut(module)], "".join(written), placed, broken)


def code_cells(document: str) -> dict[int, str]:
    """Each Python cell by its number among all cells."""
    notebook = _load(document)
    in_python = _is_python(notebook.get("metadata"))
    in_databricks = _lookup(notebook, "metadata", _DATABRICKS) is not None
    if not (in_python or in_databricks):
        return {}
    cells = {}
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict):
            raise SourceError(f"not a notebook: cell {number} is not a JSON object", _RESAVE)
        editor_language = _lookup(cell, "metadata", "vscode", "languageId") or "python"
        if cell.get("cell_type") != "code" or editor_language != "python":
            continue
        source = cell.get("source", "")
        lines = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise SourceError(f"not a notebook: the source of cell {number} is not text", _RESAVE)
        code = unify_newlines("".join(lines))
        if _PYTHON_CELL.match(code) or (
            in_python and not (in_databricks and _OTHER_LANGUAGE.match(code))
        ):
            cells[number] = code
    return cells


def _load(document: str) -> dict[str, Any]:
    if not document.strip():
        raise SourceError("the notebook is an empty file, not valid JSON", _RESAVE)
    try:
        notebook = json.loads(document)
    except json.JSONDecodeError as error:
        reason = f"the notebook is not valid JSON: {error.msg.removesuffix(' at')}"
        remedy = "repair the JSON; a merge conflict or a cut-off download is the usual cause"
        raise SourceError(reason, remedy, error.lineno, error.colno) from None
    except (RecursionError, ValueError):
        raise SourceError("the notebook's JSON is too deep or too large to read", _RESAVE) from None
    version = notebook.get("nbformat") if isinstance(notebook, dict) else None
    if isinstance(version, int) and version < 4:
        raise SourceError(
            f"the notebook is in nbformat {version}; only nbformat 4 is supported",
            "convert it with `jupyter nbconvert --to notebook --inplace`",
        )
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise SourceError("not a notebook: the JSON has no list of cells", _RESAVE)
    return notebook


def _is_python(metadata: object) -> bool:
    language = (
        _lookup(metadata, _DATABRICKS, "language")
        or _lookup(metadata, "kernelspec", "language")
        or _lookup(metadata, "language_info", "name")
    )
    if language:
        return any(name in str(language).lower() for name in ("python", "pyspark"))
    kernel = str(_lookup(metadata, "kernelspec", "name")).lower()
    return kernel != "ir" and not kernel.startswith("julia")


def _lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
