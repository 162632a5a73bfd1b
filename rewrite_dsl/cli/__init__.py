"""The command line: arguments and printing only."""

from __future__ import annotations

import gc
import importlib
import signal
import sys
from typing import Any

import click

from rewrite_dsl._version import __version__
from rewrite_dsl.cli import terminal
from rewrite_dsl.errors import RewriteError

# A command's module is imported only when it is needed, to keep start-up short.
_MODULES = {
    "optimize": "optimize",
    "verify": "verify",
    "prove": "prove",
    "test": "cases",
    "compare": "compare",
    "explain": "explain",
    "suggest": "suggest",
    "draft": "draft",
    "lint": "lint",
    "fmt": "fmt",
    "list": "list_rules",
    "lsp": "lsp",
}
_BAD_INPUT = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}").command
        if terminal.quiet_option not in command.params:
            command.params.append(terminal.quiet_option)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if not terminal.wants_colour():
            ctx.color = False
        try:
            return super().invoke(ctx)
        except RewriteError as error:
            terminal.complain(terminal.wording(error))
            ctx.exit(_BAD_INPUT)


@click.group(
    cls=_Commands,
    params=[terminal.quiet_option],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="rewrite-dsl", message="%(prog)s %(version)s")
def command() -> None:
    """Optimise ONNX models by rules written as text.

    Exit status: 0 done, 1 a check found a difference or could not test a rule, 2 bad input.

    \b
    Example:
      rewrite-dsl optimize model.onnx -o small.onnx
    """


class _Stopped(BaseException):
    """A signal asks the process to end. Unwinding first removes its temporary files."""


def _stop(number: int, _: object) -> None:
    if not isinstance(sys.exc_info()[1], _Stopped):  # `timeout` sends its signal twice.
        raise _Stopped(number)


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP, and `nohup` ignores it.
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _stop)
    gc.set_threshold(10_000)  # Start-up makes many objects and no garbage.
    try:
        command(prog_name="rewrite-dsl")
    except _Stopped as stopped:
        signal.signal(stopped.args[0], signal.SIG_DFL)
        signal.raise_signal(stopped.args[0])
        raise
    finally:
        gc.freeze()  # Nor need the interpreter search them on its way out.
