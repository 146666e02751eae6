from gradlint.integrations.flake8_plugin import Plugin
from gradlint.rules.catalogue import all_rules

from ..samples import DROPOUT, MAKE_FLOAT32, PARSER_KILLER, USES_HELPER

# Each ending of the faulty line, and whether it suppresses the finding.
ENDINGS = {
    "0.5)  # noqa": True,
    "0.5)  # NOQA:GRD402": True,
    "0.5)  # noqa: E501,GRD4 because": True,
    "0.5)  # noqa: some-name": True,
    "0.5)  # noqa : E501": True,
    "0.5)  # noqa:  E501": True,
    "0.5), '# noqa'": True,
    "0.5), \\\n 1  # noqa": True,
    "0.5), '''\n'''  # noqa: GRD402": True,
    "0.5)  #noqa": False,
    "0.5)  # noqa: GRD101": False,
    "0.5)  # noqa: grd402": False,
    "0.5)  # noqa: E501  # noqa: GRD402": False,
    "0.5\n)  # noqa": False,
    "0.5)  # a comment \\\n# noqa": False,
}


def flake8(workspace, *arguments, **options):
    return workspace.spawn(*arguments, module="flake8", **options)


def own_lines(outcome):
    return [line.removeprefix("./") for line in outcome.out.splitlines() if ": GRD" in line]


def test_findings_settings_and_columns_are_the_commands(workspace):
    workspace.write("helpers.py", MAKE_FLOAT32)
    workspace.write("user.py", USES_HELPER)
    wide = DROPOUT.replace("return", "s = 'é😀'; return").replace("\n", "\r\n")
    workspace.write("wide.py", b"\xef\xbb\xbf" + wide.encode())
    workspace.write("unused.py", "x = 1  # noqa: GRD101\n")
    for name in ("excluded/net.py", "ignored.py", "known.py"):
        workspace.write(name, DROPOUT)
    workspace.run("--write-baseline", "known.json", "known.py")
    workspace.configure(
        'extend-select = ["GRD002"]\nextend-exclude = ["excluded"]\nbaseline = "known.json"\n'
        'per-file-ignores = { "ignored.py" = ["GRD4"] }'
    )
    command = workspace.run()
    assert command.places == [
        "unused.py:1:8: GRD002",
        "user.py:4:1: GRD101",
        "wide.py:7:26: GRD402",
    ]
    assert own_lines(flake8(workspace, "--jobs", "2")) == command.out.splitlines()


def test_flake8_takes_a_group_where_it_takes_a_code(workspace):
    workspace.write("net.py", DROPOUT.replace("0.5)", "0.5).masked_fill(x < 0, -1e9)"))
    lines = own_lines(flake8(workspace, "--select", "portability"))
    assert [line.split()[1] for line in lines] == ["GRD311"]


def test_noqa_means_what_it_means_to_flake8(workspace):
    for number, ending in enumerate(ENDINGS):
        workspace.write(f"n{number:02}.py", DROPOUT.replace("0.5)", ending))
    left = [f"n{number:02}.py" for number, silent in enumerate(ENDINGS.values()) if not silent]
    assert [finding["path"] for finding in workspace.json()] == left
    # A plugin that knows nothing of noqa shows what flake8 itself does with these comments.
    workspace.write(
        "plain.py",
        "def check(tree, filename):\n"
        "    if 'plain' not in filename: yield 7, 0, 'GRD402 raw', None\n",
    )
    workspace.write(".flake8", "[flake8:local-plugins]\nextension = GRD4 = plain:check\npaths = .")
    lines = own_lines(flake8(workspace))
    assert [line.partition(":")[0] for line in lines if line.endswith(" raw")] == left
    assert [line.partition(":")[0] for line in lines if not line.endswith(" raw")] == left


def test_stdin_wins_over_the_disk_and_flake8s_options_count(workspace):
    workspace.write("net.py", "")
    text = DROPOUT.replace("0.5)", "0.5)  # noqa").encode()
    outcome = flake8(
        workspace, "--select=GRD", "--disable-noqa", "--stdin-display-name=net.py", "-", stdin=text
    )
    assert outcome.places == ["net.py:7:16: GRD402"]


def test_naming_an_opt_in_rule_turns_it_on(workspace):
    workspace.write("a.py", "x = 1  # noqa: GRD101\n")
    assert flake8(workspace, "--select=GRD").places == []
    assert flake8(workspace, "--extend-select=GRD002").places == ["./a.py:1:8: GRD002"]


def test_trouble_is_a_finding_and_flake8_goes_on(workspace):
    workspace.configure("selec = []", "bad")
    workspace.write("bad/a.py", "")
    workspace.write("helpers.py", PARSER_KILLER)
    workspace.write("net.py", DROPOUT + USES_HELPER)
    settings, net = own_lines(flake8(workspace, "bad", "net.py"))
    assert "GRD001" in settings and "did you mean `select`?" in settings
    assert net.startswith("net.py:7:16: GRD402")


def test_an_internal_error_is_a_finding(workspace, monkeypatch):
    monkeypatch.setattr(all_rules()["GRD901"].load(), "check", lambda self, facts: 1 / 0)
    real, error = Plugin(None, DROPOUT.splitlines(keepends=True), "net.py").run()
    assert real[:2] == (7, 15)
    assert error[2].startswith("GRD001 file not fully checked: internal error in rule GRD901")
