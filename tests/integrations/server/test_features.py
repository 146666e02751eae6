import asyncio

import pytest
from lsprotocol import types

from gradlint.rules.catalogue import all_rules

from ...harness.editor import span, until
from ...samples import (
    DROPOUT,
    DROPOUT_FIXED,
    FLOAT32_CHECK,
    LEGACY,
    LEGACY_FIXED,
    MAKE_FLOAT32,
    MAKE_FLOAT64,
    PARSER_KILLER,
    SAVED,
    SAVED_FIXED,
    USES_HELPER,
    USES_LEGACY_BY_HAND,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

# A faulty line's ending, and the same once the comment is added.
NOQA_ENDINGS = {
    "0.5)": "0.5)  # noqa: GRD402",
    "0.5) \t": "0.5)  # noqa: GRD402",
    "0.5)  # type: ignore": "0.5)  # type: ignore  # noqa: GRD402",
    "0.5)  # noqa: E501": "0.5)  # noqa: E501, GRD402",
    "0.5)  # NOQA:E501,W291 😀 why": "0.5)  # NOQA:E501,W291, GRD402 😀 why",
    "0.5), '😀 # no comment'": "0.5), '😀 # no comment'  # noqa: GRD402",
    "0.5,\n)": "0.5,  # noqa: GRD402\n)",
    "0.5), \\\n 1": "0.5), \\\n 1  # noqa: GRD402",
    "0.5), '''a\n#b\n'''": "0.5), '''a\n#b\n'''  # noqa: GRD402",
    "0.5), '''\n'''  # noqa: E501": "0.5), '''\n'''  # noqa: E501, GRD402",
}


async def test_the_buffer_is_checked_as_one_types_and_cleared_on_close(editor, workspace):
    path = workspace.write("net.py", "")
    editor.open(path, DROPOUT)
    (found,) = await editor.diagnostics(path, ["GRD402"])
    assert (found.source, found.severity) == ("gradlint", types.DiagnosticSeverity.Warning)
    assert span(found.range) == (6, 15, 6, 32)
    for count in range(30):
        editor.type(path, DROPOUT + "#" * count)
    editor.type(path, DROPOUT_FIXED)
    await editor.diagnostics(path, [])
    assert len(editor.history(path)) < 10
    editor.type(path, DROPOUT)
    await editor.diagnostics(path, ["GRD402"])
    editor.close(path)
    await until(lambda: editor.history(path)[-1] == [])


async def test_evidence_in_another_file_has_utf16_positions(editor, workspace):
    helper = workspace.write("helpers.py", MAKE_FLOAT32.replace("return", "'é😀'; return"))
    path = workspace.root / "a b#é.py"
    editor.open(path, USES_HELPER.replace("\ntorch.", "\n\f# \u2028\n'😀😀'; torch."))
    (found,) = await editor.diagnostics(path, ["GRD101"])
    assert span(found.range)[:2] == (4, 8)
    places = [(r.location.uri, *span(r.location.range)[:2]) for r in found.related_information]
    assert (helper.as_uri(), 4, 18) in places


async def test_results_follow_an_imported_file_on_disk_and_in_a_buffer(editor, workspace):
    path, helper = workspace.root / "user.py", workspace.root / "helpers.py"
    editor.open(path, USES_HELPER)
    await editor.diagnostics(path, [])
    helper.write_text(MAKE_FLOAT32)
    await editor.diagnostics(path, ["GRD101"])
    editor.open(helper, MAKE_FLOAT64)
    await editor.diagnostics(path, [])
    editor.type(helper, MAKE_FLOAT32)
    await editor.diagnostics(path, ["GRD101"])
    editor.type(helper, MAKE_FLOAT64)
    await editor.diagnostics(path, [])
    editor.close(helper)
    await editor.diagnostics(path, ["GRD101"])
    helper.write_text(MAKE_FLOAT64)
    await editor.diagnostics(path, [])
    helper.unlink()
    editor.open(helper, MAKE_FLOAT32)  # never saved
    await editor.diagnostics(path, ["GRD101"])


async def test_results_follow_the_settings_and_the_baseline(editor, workspace):
    path = workspace.write("src/net.py", DROPOUT)
    editor.open(path, DROPOUT)
    await editor.diagnostics(path, ["GRD402"])
    workspace.configure('extend-exclude = ["src"]')
    await editor.diagnostics(path, [])
    workspace.configure('baseline = "known.json"')
    (found,) = await editor.diagnostics(path, ["GRD001"])
    assert "no such baseline" in found.message
    workspace.run("--write-baseline", "known.json")
    await editor.diagnostics(path, [])


async def test_bad_settings_are_shown_once(editor, workspace):
    workspace.configure("selec = []")
    paths = [workspace.root / "a.py", workspace.root / "b.py"]
    for path in paths:
        editor.open(path, DROPOUT)
        await editor.diagnostics(path, ["GRD001"])
        editor.type(path, DROPOUT + "\n")
    for path in paths:
        await editor.diagnostics(path, ["GRD001"])
    workspace.configure("")
    await editor.diagnostics(paths[0], ["GRD402"])
    (message,) = editor.messages
    assert "pyproject.toml: unknown setting `selec`; did you mean `select`?" in message


async def test_half_typed_code_is_reported_only_after_a_pause(editor, workspace):
    path = workspace.root / "net.py"
    editor.open(path, DROPOUT)
    await editor.diagnostics(path)
    editor.type(path, DROPOUT + "f(")
    await asyncio.sleep(0.15)
    editor.type(path, DROPOUT + "f()")
    await editor.diagnostics(path)
    assert editor.history(path) == [["GRD402"], ["GRD402"]]
    editor.type(path, DROPOUT + "f(")
    (found,) = await editor.diagnostics(path, ["GRD001"])
    assert "syntax error" in found.message
    assert await editor.actions(path, 7) == editor.messages == []


async def test_code_that_kills_the_parser_is_one_diagnostic(editor, workspace):
    path = workspace.root / "net.py"
    editor.open(path, PARSER_KILLER)
    await editor.diagnostics(path, ["GRD001"])
    editor.type(path, DROPOUT)
    await editor.diagnostics(path, ["GRD402"])
    assert editor.messages == []


async def test_which_documents_are_checked(editor, workspace):
    passed_over = [workspace.root / "a.ipynb", "git:/old/net.py"]
    for name in passed_over:
        editor.open(name, DROPOUT)
    editor.open(workspace.root / "notes.md", DROPOUT, "markdown")
    for name in (workspace.root / "script", "untitled:Untitled-1"):
        editor.open(name, DROPOUT)
        await editor.diagnostics(name, ["GRD402"])
    for name in (*passed_over, workspace.root / "notes.md"):
        assert await editor.hover(name, 6, 16) is None
        assert editor.history(name) == []


async def test_a_library_that_one_jumps_into_is_left_alone(editor, workspace):
    workspace.configure("")
    for path in (workspace.root / ".venv/net.py", workspace.root.parent / "site-packages/a/b.py"):
        editor.open(path, DROPOUT)
        assert await editor.diagnostics(path) == []


async def test_fixes_say_when_they_are_unsafe(editor, workspace):
    path = workspace.root / "net.py"
    editor.open(path, SAVED)
    (found,) = await editor.diagnostics(path, ["GRD205"])
    fix, _ = await editor.actions(path, found.range.start.line)
    assert fix.is_preferred and "unsafe" not in fix.title
    assert (editor.result_of(path, fix), list(fix.diagnostics)) == (SAVED_FIXED, [found])
    # Asked for before any diagnostics of the new text have come.
    editor.type(path, DROPOUT.replace("return", "'😀'; return"))
    fix, _ = await editor.actions(path, 6)
    assert not fix.is_preferred and fix.title.startswith("Fix GRD402 (unsafe): ")
    assert editor.result_of(path, fix) == DROPOUT_FIXED.replace("return", "'😀'; return")
    assert await editor.actions(path, 5) == []
    assert await editor.actions(path, 6, only=["source.organizeImports"]) == []


async def test_a_fix_that_would_break_another_file_is_left_out(editor, workspace):
    path = workspace.write("ops.py", LEGACY)
    editor.open(path, LEGACY)
    fix, noqa = await editor.actions(path, 4)
    assert editor.result_of(path, fix) == LEGACY_FIXED
    workspace.write("main.py", USES_LEGACY_BY_HAND)
    assert [action.title for action in await editor.actions(path, 4)] == [noqa.title]


async def test_a_fix_on_the_first_line_counts_a_byte_order_mark(editor, workspace):
    workspace.configure('extend-select = ["GRD002"]')
    path = workspace.root / "a.py"
    editor.open(path, "\ufeffx = 1  # noqa: GRD101\r\n")
    fix, _ = await editor.actions(path, 0)
    assert editor.result_of(path, fix) == "\ufeffx = 1\r\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_added_noqa_silences_the_finding(editor, workspace, newline):
    path = workspace.root / "net.py"
    editor.open(path, "")
    for before, after in NOQA_ENDINGS.items():
        editor.type(path, DROPOUT.replace("0.5)", before).replace("\n", newline))
        *_, noqa = await editor.actions(path, 6)
        edited = editor.result_of(path, noqa)
        assert edited == DROPOUT.replace("0.5)", after).replace("\n", newline)
        editor.type(path, edited)
        assert await editor.diagnostics(path) == []


async def test_a_noqa_inside_a_string_is_not_edited(editor, workspace):
    path = workspace.root / "net.py"
    editor.open(path, DROPOUT.replace("0.5)", "0.5), '# noqa: E501'"))
    assert [action.title[:3] for action in await editor.actions(path, 6)] == ["Fix"]


async def test_hover_shows_the_page_of_a_finding_or_a_code(editor, workspace):
    path = workspace.root / "a.py"
    editor.open(path, FLOAT32_CHECK + "'😀'  # noqa: GRD402, GRD999\n")
    page = await editor.hover(path, 3, 0)
    assert (page.kind, page.value) == (types.MarkupKind.Markdown, all_rules()["GRD101"].page)
    assert (await editor.hover(path, 4, 19)).value == all_rules()["GRD402"].page
    for nowhere in ((0, 0), (4, 13), (4, 23), (99, 0)):
        assert await editor.hover(path, *nowhere) is None
