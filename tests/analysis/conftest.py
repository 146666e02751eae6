import sys
import textwrap

import pytest

from gradlint.analysis import analyse
from gradlint.engine.headroom import with_headroom
from gradlint.rules.catalogue import all_rules
from gradlint.sources.reader import Reader

HEADER = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


class Program:
    """Analyses source text. `show(x)` in it records what the analysis claims about `x`."""

    def __init__(self, root):
        self.root = root

    def facts(self, text, **files):
        for name, content in {"main": text, **files}.items():
            path = self.root / f"{name.replace('__dir__', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(HEADER + textwrap.dedent(content))
        reader = Reader()
        return with_headroom(lambda: analyse(reader.open(self.root / "main.py"), reader))

    def claims(self, text, **files):
        calls = self.facts(text, **files).ops(["call"])
        shown = (c for c in calls if getattr(getattr(c.site.node, "func", 0), "value", 0) == "show")
        return [call.argument(0) for call in shown]

    def dtypes(self, text, **files):
        return [getattr(value, "dtype", None) for value in self.claims(text, **files)]

    def codes(self, text, **files):
        """The codes that all rules report, once for each place."""
        facts = self.facts(text, **files)
        found = {
            (rule.code, diagnostic.site.node)
            for rule in all_rules().values()
            if rule.code > "GRD100"
            for diagnostic in rule.load()().check(facts)
            if diagnostic.site.source is facts.source
        }
        return sorted(code for code, _ in found)

    def run(self, text):
        """Run it under torch, and return the values shown."""
        shown = []
        exec(HEADER + textwrap.dedent(text), {"show": lambda x: shown.append(_snapshot(x))})
        return shown


def _snapshot(value):
    torch = sys.modules["torch"]
    return (
        value.detach().clone().requires_grad_(value.requires_grad)
        if torch.is_tensor(value)
        else value
    )


@pytest.fixture
def program(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    return Program(tmp_path)
