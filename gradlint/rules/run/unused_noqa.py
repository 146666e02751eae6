from collections.abc import Collection

from gradlint.rules.base import Rule
from gradlint.rules.catalogue import NOT_CHECKED, all_rules
from gradlint.sources.edits import Edit, Fix
from gradlint.sources.noqa import Noqa


class UnusedNoqa(Rule):
    """A `noqa` comment that names a selected GRD code and suppresses nothing.

    ## Why it matters
    Once its fault is gone, the comment only hides the next one on that line. This is a rule about
    tidiness: the program runs the same either way.

    ## Example
    ```python
    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    gradcheck(torch.sin, (x,))  # noqa: GRD101
    ```

    ## Use instead
    ```python
    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    gradcheck(torch.sin, (x,))
    ```

    ## Silent on
    - A `noqa` with no codes, or with other tools' codes only.
    - Codes that are not selected for this file, and prefixes that cover such a code.
    - Text inside strings.

    ## Fix
    Removes the unused codes, and the whole directive when none is left. Other tools' codes and any
    explanation after it stay. Safe: only a comment changes.
    """

    code = "GRD002"
    name = "unused-noqa"
    opt_in = True

    @classmethod
    def unused_codes(cls, noqa: Noqa, raised: Collection[str], ran: Collection[str]) -> list[str]:
        """`raised` holds the codes found on the comment's line, `ran` the rules that looked."""
        # Removing one directive from a string would change the program.
        if not noqa.in_comment:
            return []
        unused = []
        for prefix in noqa.codes:
            named = {code for code in all_rules() if code.startswith(prefix)}
            # A rule that did not run might have needed it.
            judged = named and named <= set(ran) - {NOT_CHECKED, cls.code}
            if judged and named.isdisjoint(raised):
                unused.append(prefix)
        return unused

    @staticmethod
    def removal(text: str, noqa: Noqa, unused: Collection[str]) -> Fix:
        line_end = noqa.reach.stop - 1
        line_start = text.rfind("\n", 0, noqa.start) + 1
        before, after = text[line_start : noqa.start], text[noqa.end : line_end]
        explanation = after.lstrip(" \t,-:#")
        if kept := [code for code in noqa.codes if code not in unused]:
            edit = Edit(noqa.start, noqa.end, f"# noqa: {', '.join(kept)}")
        elif explanation:
            edit = Edit(noqa.start, line_end - len(explanation), "# ")
        elif before.strip():
            edit = Edit(line_start + len(before.rstrip()), line_end, "")
        else:
            edit = Edit(line_start, min(line_end + 1, len(text)), "")
        return Fix("remove the unused noqa", True, (edit,))
