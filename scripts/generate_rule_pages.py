"""Write rules/*.md and the README's rule table from the rules' docstrings.

With --check, write nothing and exit 1 if any of them is stale.
"""

import argparse
import re
import sys
from pathlib import Path

from gradlint.rules.catalogue import all_rules

TABLE = re.compile(r"(?<=<!-- rules:start -->).*?(?=<!-- rules:end -->)", re.DOTALL)
NOTICE = "<!-- Generated from the rule's docstring by scripts/generate_rule_pages.py. -->\n"


def rule_table() -> str:
    rows = ["| Code | Name | Reports | Default | Fix |", "|---|---|---|---|---|"]
    for rule in all_rules().values():
        cells = (
            f"[{rule.code}](rules/{rule.code}.md)",
            rule.name,
            rule.summary.replace("|", "\\|"),
            "off" if rule.opt_in else "on",
            "yes" if rule.fixable else "",
        )
        rows.append(f"| {' | '.join(cells)} |")
    return "\n" + "\n".join(rows) + "\n"


def wanted_files(root: Path) -> dict[Path, str | None]:
    """What each file should hold; None for a page whose rule is gone."""
    wanted: dict[Path, str | None] = dict.fromkeys((root / "rules").glob("GRD*.md"))
    for rule in all_rules().values():
        wanted[root / "rules" / f"{rule.code}.md"] = f"{rule.page}\n{NOTICE}"
    readme = root / "README.md"
    wanted[readme] = TABLE.sub(lambda _: rule_table(), readme.read_text(encoding="utf-8"))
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
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8", newline="\n")
    return int(arguments.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
