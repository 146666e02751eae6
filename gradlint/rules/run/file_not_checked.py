from gradlint.rules.base import Rule


class FileNotChecked(Rule):
    """A file, or a notebook cell, that could not be checked.

    ## Why it matters
    A skipped file would look like a clean one. The message gives the reason: a syntax error,
    Python 2 code, bytes that do not decode, an unreadable file, a broken notebook, or a limit on
    size or nesting. The other files, and a notebook's other cells, are still checked.

    This rule stays on under any `--select`; only `ignore` turns it off.

    ## Example
    ```python
    print "loss", loss
    ```

    ## Use instead
    ```python
    print("loss", loss)
    ```

    If the file is not meant to be checked, add it to `extend-exclude`, or put the comment
    `# gradlint: skip-file` in it.

    ## Silent on
    - Excluded and skipped files.
    - Syntax newer than the Python that runs gradlint.
    - Magics and shell lines, also in exported scripts, and notebooks or cells in other languages.
    - An imported file that cannot be read: what it defines is unknown.
    """

    code = "GRD001"
    name = "file-not-checked"
