"""The `gradlint` command."""

import gc
import sys

INTERRUPTED = 130
COMMANDS = ("check", "explain", "verify", "watch", "server")
OWN_OPTIONS = ("-h", "--help", "-V", "--version")


def main() -> None:
    try:
        if {*COMMANDS[1:], *OWN_OPTIONS}.isdisjoint(sys.argv[1:2]):
            gc.disable()  # starting makes many objects and little garbage
            from gradlint.engine.workers import start_one_early

            start_one_early()
        from gradlint.cli.group import gradlint

        gradlint(prog_name="gradlint")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the exit its collections
