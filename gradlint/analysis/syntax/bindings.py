"""Which statements bind a name, and what an import statement names."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.sites import Site
from gradlint.sources.pieces import Piece
from gradlint.sources.source import Source


class Bindings:
    """The statements of a class body, or another block, that bind each name."""

    __slots__ = ("by_name", "stars", "unconditional")

    def __init__(self, body: Sequence[cst.CSTNode]) -> None:
        self.by_name: dict[str, list[cst.CSTNode]] = {}
        self.stars: list[cst.ImportFrom] = []
        self.unconditional: set[cst.CSTNode] = set()
        self._add(body)

    def of(self, name: str) -> Sequence[cst.CSTNode]:
        return self.by_name.get(name, ())

    def _add(self, body: Sequence[cst.CSTNode]) -> None:
        self.unconditional.update(body)
        for line in body:
            if type(line) is cst.SimpleStatementLine:
                self.unconditional.update(line.body)
        for statement in syntax.statements(body):
            if type(statement) is cst.ImportFrom and type(statement.names) is cst.ImportStar:
                self.stars.append(statement)
            for name in _bound_names(statement):
                self.by_name.setdefault(name, []).append(statement)


class Globals(Bindings):
    """Those of a module. Until `of` is asked for a definition, `by_name` has a `pass` for it."""

    __slots__ = ("_unparsed",)

    def __init__(self, source: Source) -> None:
        super().__init__(())
        self._unparsed: dict[cst.CSTNode, Piece] = {}
        for piece in source.pieces:
            if piece.name:
                stand_in = cst.Pass()
                self._unparsed[stand_in] = piece
                self.by_name.setdefault(piece.name, []).append(stand_in)
            else:
                self._add(piece.body)

    def of(self, name: str) -> Sequence[cst.CSTNode]:
        statements = self.by_name.get(name, [])
        for index, statement in enumerate(statements):
            if piece := self._unparsed.pop(statement, None):
                statements[index] = statement if piece.is_broken else piece.body[0]
                self.unconditional.add(statements[index])
        return statements


def bindings_of(source: Source, node: cst.ClassDef) -> Bindings:
    found: Bindings | None = source.memo.get(node)
    if found is None:
        found = source.memo[node] = Bindings(node.body.body)
    return found


def globals_of(source: Source) -> Globals:
    found: Globals | None = source.memo.get("globals")
    if found is None:
        found = source.memo["globals"] = Globals(source)
    return found


def _bound_names(statement: cst.CSTNode) -> list[str]:
    if type(statement) is cst.FunctionDef or type(statement) is cst.ClassDef:
        return [statement.name.value]
    if type(statement) is cst.Import or type(statement) is cst.ImportFrom:
        aliases = statement.names
        return [] if isinstance(aliases, cst.ImportStar) else [bound_name(a) for a in aliases]
    return [target.value for target in syntax.targets(statement) if type(target) is cst.Name]


def bound_name(alias: cst.ImportAlias) -> str:
    if alias.asname:
        return syntax.dotted(alias.asname.name)
    return syntax.dotted(alias.name).partition(".")[0]


def import_table(source: Source) -> dict[str, str]:
    """Return the dotted name behind each global that only absolute imports bind."""
    table: dict[str, str] | None = source.memo.get("imports")
    if table is None:
        table = source.memo["imports"] = {}
        for name, (statement, *others) in globals_of(source).by_name.items():
            if not isinstance(statement, cst.Import | cst.ImportFrom):
                continue
            assert not isinstance(statement.names, cst.ImportStar)
            alias = next(alias for alias in statement.names if bound_name(alias) == name)
            module, level, member = import_target(statement, alias)
            if not level and all(type(other) is type(statement) for other in others):
                table[name] = ".".join(filter(None, (module, member)))
    return table


def full_name(source: Source, dotted: str) -> str:
    """Return `torch.nn.Linear` for `nn.Linear`, and nothing for a name that is not imported."""
    head, dot, rest = dotted.partition(".")
    target = import_table(source).get(head)
    return target + dot + rest if target else ""


def imported_callee(site: Site) -> str:
    """Return the full name of what a call calls, and nothing if that is not imported."""
    return full_name(site.source, syntax.callee(site.node))


def callee_name(site: Site) -> str:
    """Return the full name of what a call calls, or else its name as written."""
    return imported_callee(site) or syntax.callee(site.node)


def import_target(
    statement: cst.Import | cst.ImportFrom, alias: cst.ImportAlias | None
) -> tuple[str, int, str]:
    """Return the module, its level and the member that one alias of an import binds."""
    name = syntax.dotted(alias.name) if alias else ""
    if isinstance(statement, cst.ImportFrom):
        return syntax.dotted(statement.module), len(statement.relative), name
    return name if alias and alias.asname else name.partition(".")[0], 0, ""
