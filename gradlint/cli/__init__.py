"""The `gradlint` command."""

import gc
import sys

INTERRUPTED = 130


def main() -> None:
    try:
        from gradlint.cli.group import gradlint

        gradlint(prog_name="gradlint")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the exit its collections
