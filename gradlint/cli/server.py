"""`gradlint server`."""

import sys

import click

from gradlint.cli.streams import fail, is_terminal, write


@click.command(short_help="Run the language server, for an editor.")
# Some clients add this to every server's command.
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)
def server() -> None:
    """Run the language server on stdin and stdout.

    An editor starts this command. It shows findings as you type, with quick fixes, and the rule's
    page on hover. Settings come from [tool.gradlint] in the nearest pyproject.toml that has it.
    """
    try:
        from gradlint.integrations.server.features import create_server
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("pygls", "lsprotocol"):
            raise
        fail(
            "the language server needs pygls 2 or later; "
            f'install it with: {sys.executable} -m pip install "pygls>=2"'
        )
    if is_terminal(sys.stdin):
        write("Waiting for an editor's messages on stdin. Ctrl-D ends the server.\n", err=True)
    create_server().start_io()
