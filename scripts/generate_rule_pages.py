"""Write the pages and tables of rules/, and the README's table, from the rules' docstrings.

With --check, write nothing and exit 1 if any of them is stale.
"""

import argparse
import re
import sys
from pathlib import Path

from gradlint.rules.catalogue import RuleInfo, all_rules

TABLE = re.compile(r"(?<=<!-- rules:start -->).*?(?=<!-- rules:end -->)", re.DOTALL)
NOTICE = "<!-- Generated from the rule's docstring by scripts/generate_rule_pages.py. -->\n"
FAMILIES = {
    "GRD0": ("The run itself", "a file that cannot be checked, an unused `noqa`"),
    "GRD1": ("Gradient checks", "a gradcheck in float32, at a kink, or that cannot fail"),
    "GRD2": ("Custom Functions", "a legacy Function, too few gradients, a misused `ctx`"),
    "GRD3": ("Dtype and device", "a tensor left on the CPU, a dropped `.to(device)`"),
    "GRD4": ("Eval mode", "dropout in an evaluation, an `eval()` that is never undone"),
    "GRD5": ("Graphs", "an in-place write that backward refuses, a loss with no gradient"),
    "GRD6": ("Numerics", "`sqrt` at zero, `log` of a softmax, an epsilon that is rounded away"),
    "GRD7": ("The training step", "no `zero_grad()`, a best `state_dict()` that is not copied"),
    "GRD8": ("Losses and shapes", "a softmax before a cross-entropy, sizes that do not fit"),
    "GRD9": ("APIs of torch", "a function or argument that torch has removed"),
}


def members(prefix: str) -> list[RuleInfo]:
    return [rule for rule in all_rules().values() if rule.code.startswith(prefix)]


def family_table() -> str:
    rows = ["| Family | Finds, for example | Rules | On by default |", "|---|---|--:|--:|"]
    for prefix, (title, examples) in FAMILIES.items():
        anchor = f"{prefix} {title}".lower().replace(" ", "-")
        rules = members(prefix)
        on = sum(not rule.opt_in for rule in rules)
        link = f"[{prefix} {title}](rules/README.md#{anchor})"
        rows.append(f"| {link} | {examples} | {len(rules)} | {on} |")
    return "\n" + "\n".join(rows) + "\n"


def rule_tables() -> str:
    rows = []
    for prefix, (title, _) in FAMILIES.items():
        rows += ["", f"## {prefix} {title}", ""]
        rows += ["| Code | Name | Reports | Default | Fix |", "|---|---|---|---|---|"]
        for rule in members(prefix):
            cells = (
                f"[{rule.code}]({rule.code}.md)",
                rule.name,
                rule.summary.replace("|", "\\|"),
                "off" if rule.opt_in else "on",
                "yes" if rule.fixable else "",
            )
            rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows) + "\n"


def with_table(page: Path, table: str) -> str:
    return TABLE.sub(lambda _: table, page.read_text(encoding="utf-8"))


def wanted_files(root: Path) -> dict[Path, str | None]:
    """What each file should hold; None for a page whose rule is gone."""
    wanted: dict[Path, str | None] = dict.fromkeys((root / "rules").glob("GRD*.md"))
    for rule in all_rules().values():
        wanted[root / "rules" / f"{rule.code}.md"] = f"{rule.page}\n{NOTICE}"
    for page, table in (("README.md", family_table()), ("rules/README.md", rule_tables())):
        wanted[root / page] = with_table(root / page, table)
    return wanted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only list what is stale")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parent.parent)
    arguments = parser.parse_args()
    stale = {
        file: text
        for file, text in wanted_files(arguments.root).items()
        if text != (file.read_text(encoding="utf-8") if file.exists() else None)
    }
    for file, text in stale.items():
        print(f"{'stale' if arguments.check else 'updated'}: {file.relative_to(arguments.root)}")
        if arguments.check:
            continue
        if text is None:
            file.unlink()
        else:
            file.write_text(text, encoding="utf-8", newline="\n")
    return int(arguments.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
