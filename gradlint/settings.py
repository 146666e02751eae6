"""`[tool.gradlint]` and the command's options, validated and merged."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gradlint.rules.catalogue import GROUPS, NOT_CHECKED, all_rules, find_rule, unknown_rule
from gradlint.sources.decoding import decode, unify_newlines
from gradlint.sources.discovery import absolute
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import MAX_FILE_SIZE
from gradlint.sources.patterns import Patterns

DEFAULT_EXCLUDE = (
    *(".bzr", ".direnv", ".eggs", ".hg", ".ipynb_checkpoints", ".nox", ".svn", ".tox", ".venv"),
    *(".*_cache", "__pycache__", "__pypackages__", "node_modules", "site-packages", "venv"),
    "._*",  # macOS keeps a file's metadata under this name on other file systems
)
_SELECTIONS = ("select", "extend-select", "ignore")
_LISTS = (*_SELECTIONS, "exclude", "extend-exclude", "source-roots")
_KEYS = (*_LISTS, "module-bases", "per-file-ignores", "baseline", "max-file-size", "torch-version")


class SettingsError(Exception):
    """Settings, options or a baseline that cannot be used. The message says where and why."""


class Options(NamedTuple):
    """What the command line says. It wins over the settings file."""

    select: Sequence[str] | None = None
    extend_select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] | None = None
    extend_exclude: Sequence[str] = ()
    config: Path | None = None
    isolated: bool = False
    baseline: Path | None = None
    no_baseline: bool = False


class _FileIgnore(NamedTuple):
    patterns: Patterns
    negated: bool
    codes: frozenset[str]


class Settings(NamedTuple):
    """What applies to the files of one project. Paths are absolute."""

    codes: frozenset[str]
    excluded: tuple[Patterns, ...]
    skipped_by_default: Patterns
    per_file_ignores: tuple[_FileIgnore, ...]
    source_roots: tuple[Path, ...]
    module_bases: frozenset[str]
    baseline: Path | None
    max_file_size: int
    torch_version: str | None

    def codes_for(self, path: Path) -> frozenset[str]:
        return self.codes - self.ignored_for(path)

    def ignored_for(self, path: Path) -> frozenset[str]:
        ignored = (i.codes for i in self.per_file_ignores if i.patterns.cover(path) != i.negated)
        return frozenset().union(*ignored)

    def excludes(self, path: Path) -> bool:
        """Whether the user's patterns exclude this file, or a folder that holds it."""
        return any(patterns.cover(path) for patterns in self.excluded)

    def forbids(self, path: Path) -> bool:
        """Whether `--force-exclude` leaves out this path."""
        return self.excludes(path) or self.skipped_by_default.cover(path)

    def prunes(self, path: Path) -> bool:
        """Whether a walk leaves out this file or folder."""
        return any(patterns.match(path) for patterns in (*self.excluded, self.skipped_by_default))


class SettingsFinder:
    """Finds each file's settings. It reads a pyproject.toml once, so make a new one to reload."""

    def __init__(
        self, options: Options | None = None, also_on: frozenset[str] = frozenset()
    ) -> None:
        """`also_on` holds opt-in rules that are to count as default ones."""
        self._also_on = also_on
        self._options = options = options or Options()
        self._by_folder: dict[Path, Settings] = {}
        if options.config:
            file = absolute(options.config)
            self._fallback = _merge(_named_table(file), file.parent, options, also_on)
        else:
            self._fallback = _merge({}, _working_folder(), options, also_on)

    def for_file(self, path: Path) -> Settings:
        return self._for_folder(path.parent)

    def _for_folder(self, folder: Path) -> Settings:
        if self._options.isolated or self._options.config:
            return self._fallback
        if folder not in self._by_folder:
            if (table := _project_table(folder / "pyproject.toml")) is not None:
                settings = _merge(table, folder, self._options, self._also_on)
            else:
                at_top = folder.parent == folder
                settings = self._fallback if at_top else self._for_folder(folder.parent)
            self._by_folder[folder] = settings
        return self._by_folder[folder]


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:  # an editor's folder may have been deleted under it
        return Path(os.sep)


def _merge(
    table: dict[str, Any], root: Path, options: Options, also_on: frozenset[str]
) -> Settings:
    codes = also_on.union(code for code, rule in all_rules().items() if not rule.opt_in)
    codes = _select(
        codes, table.get("select"), table.get("extend-select", ()), table.get("ignore", ())
    )
    codes = _select(codes, options.select, options.extend_select, options.ignore)
    own_exclude = table.get("exclude", []) if options.exclude is None else []
    baseline = absolute(root / table["baseline"]) if "baseline" in table else None
    if options.baseline:
        baseline = absolute(options.baseline)
    return Settings(
        codes=codes,
        excluded=(
            Patterns([*own_exclude, *table.get("extend-exclude", ())], root),
            Patterns([*(options.exclude or ()), *options.extend_exclude], _working_folder()),
        ),
        skipped_by_default=Patterns(() if "exclude" in table else DEFAULT_EXCLUDE, root),
        per_file_ignores=tuple(
            _FileIgnore(Patterns([glob.removeprefix("!")], root), glob[:1] == "!", _codes(ignored))
            for glob, ignored in table.get("per-file-ignores", {}).items()
        ),
        source_roots=tuple(absolute(root / folder) for folder in table.get("source-roots", ())),
        module_bases=frozenset(table.get("module-bases", ())),
        baseline=None if options.no_baseline else baseline,
        max_file_size=table.get("max-file-size", MAX_FILE_SIZE),
        torch_version=table.get("torch-version"),
    )


def _select(
    codes: frozenset[str],
    select: Sequence[str] | None,
    extend: Sequence[str],
    ignore: Sequence[str],
) -> frozenset[str]:
    """The more specific selector wins, and `ignore` wins a tie."""
    if select is not None:
        codes = frozenset({NOT_CHECKED})  # a narrow selection must not hide unchecked files
    steps = [(selector, False) for selector in (*(select or ()), *extend)]
    steps += [(selector, True) for selector in ignore]
    for selector, ignored in sorted(steps, key=lambda step: (_specificity(step[0]), step[1])):
        named = _codes([selector])
        codes = codes - named if ignored else codes | named
    return codes


def _codes(selectors: Iterable[str]) -> frozenset[str]:
    prefixes = tuple(prefix for each in selectors for prefix in _group(each) or [_prefix(each)])
    return frozenset(code for code in all_rules() if code.startswith(prefixes))


def _group(selector: str) -> tuple[str, ...]:
    return GROUPS.get(selector.strip().lower(), ())


def _specificity(selector: str) -> float:
    """A group is less specific than a code, and more so than any prefix."""
    return len(NOT_CHECKED) - 0.5 if _group(selector) else len(_prefix(selector))


def _prefix(selector: str) -> str:
    word = selector.strip().upper()
    if word == "ALL":
        return ""
    if rule := find_rule(selector):
        return rule.code
    if word.startswith("GRD") and any(code.startswith(word) for code in all_rules()):
        return word
    raise SettingsError(unknown_rule(selector))


def _project_table(file: Path) -> dict[str, Any] | None:
    if not os.path.isfile(file):
        return None
    data = _read(file)
    # Another project's template or test data need not be valid TOML. NULs would be UTF-16's.
    if b"gradlint" not in data.replace(b"\0", b""):
        return None
    table = _tool_table(_parse(data, file))
    return None if table is None else _validated(table, file)


def _named_table(file: Path) -> dict[str, Any]:
    document = _parse(_read(file), file)
    table = _tool_table(document)
    if table is None:
        table = {} if file.name == "pyproject.toml" else document
    return _validated(table, file)


def _tool_table(document: dict[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("gradlint") if isinstance(tools, dict) else None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SettingsError(f"{file}: cannot read it: {error.strerror}") from None


def _parse(data: bytes, file: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(unify_newlines(decode(data).characters))
    except SourceError as error:
        raise SettingsError(f"{file}:{error.line}: {error.reason}") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file}: not valid TOML: {error}") from None


def _validated(table: object, file: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{file}: `tool.gradlint` must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            from difflib import get_close_matches

            nearest = get_close_matches(key.lower(), _KEYS, 1, cutoff=0.5)
            hint = f"did you mean `{nearest[0]}`?" if nearest else f"known: {', '.join(_KEYS)}"
            raise SettingsError(f"{file}: unknown setting `{key}`; {hint}")
        try:
            _validate(key, value)
        except SettingsError as error:
            raise SettingsError(f"{file}: `{key}`: {error}") from None
    return table


def _validate(key: str, value: object) -> None:
    if key in _SELECTIONS:
        _codes(_strings(value))
    elif key in _LISTS:
        _strings(value)
    elif key == "module-bases":
        for name in _strings(value):
            if "." not in name or not all(part.isidentifier() for part in name.split(".")):
                raise SettingsError(f'expected a dotted name, such as "mylib.Base", not {name!r}')
    elif key == "per-file-ignores":
        if not isinstance(value, dict):
            raise SettingsError('expected a table, such as { "tests/*" = ["GRD101"] }')
        for selectors in value.values():
            _codes(_strings(selectors))
    elif key == "baseline":
        if not isinstance(value, str) or not value or "\0" in value:
            raise SettingsError(f"expected a path, not {value!r}")
    elif key == "torch-version":
        if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", value):
            raise SettingsError(f'expected a version in quotes, such as "2.4", not {value!r}')
    elif type(value) is not int or value < 1:
        raise SettingsError(f"expected a positive number of bytes, not {value!r}")


def _strings(value: object) -> list[str]:
    if isinstance(value, list) and all(isinstance(s, str) and "\0" not in s for s in value):
        return value
    raise SettingsError(f"expected a list of strings, not {value!r}")
