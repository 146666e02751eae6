"""The files of the project that the checked file imports."""

from __future__ import annotations

from pathlib import Path

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import globals_of, import_target
from gradlint.analysis.syntax.project import Project


def imported_files(project: Project) -> list[Path]:
    """Return those that its top level names. None of them is parsed."""
    bindings = globals_of(project.source)
    nodes = [*(node for each in bindings.by_name.values() for node in each), *bindings.stars]
    return [file for node in dict.fromkeys(nodes) for file in _files_of(project, node)]


def _files_of(project: Project, node: cst.CSTNode) -> list[Path]:
    if not isinstance(node, cst.Import | cst.ImportFrom):
        return []
    aliases = () if isinstance(node.names, cst.ImportStar) else node.names
    names = [syntax.dotted(alias.name) for alias in aliases]
    if isinstance(node, cst.Import):
        found = [project.locate(project.source.path, name, 0) for name in names]
    else:
        path = project.locate(project.source.path, *import_target(node, None)[:2])
        found = [path, *(path / name for name in names)] if path else []
    return [file for path in found if path and (file := project.file_of(path))]
