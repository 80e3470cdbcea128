"""The `edgec` command. Subcommand NAME is `command` in the module NAME, imported only when it runs."""

from __future__ import annotations

import difflib
import errno
import importlib
import io
import sys
import warnings
from typing import Any

import click

from edgec.cli.console import printable, warn
from edgec.devices.faults import CodeFault
from edgec.errors import CompileError, DeviceError, EdgecError
from edgec.version import VERSION

_INTERRUPTED = 130  # as a shell reports SIGINT
COMMANDS = {
    "compile": "Compile a model or a kernel into libNAME.a and NAME.h.",
    "run": "Run a model or a kernel on inputs from .npy files.",
    "bench": "Time each layer on a board, or estimate its cycles.",
    "tune": "Search for faster schedules and record the best.",
    "quantize": "Make an int8 model from a float one, within a limit on its error.",
    "compare": "Compare two models on the same data, layer by layer.",
    "records": "Look into files of tuning records, and merge them.",
    "inspect": "Show the inputs, outputs and operators of a source.",
    "targets": "List the cores.",
    "boards": "List the board profiles.",
    "probe": "Connect to a board and say what it is.",
    "doctor": "Say what is installed, and how to get the rest.",
}


class Failure(click.ClickException):
    """Exits 2 for a mistake in the input, and 1 when the compiler or a device failed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))
        self.exit_code = status  # type: ignore[misc]


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = importlib.import_module(f"edgec.cli.{cmd_name}").command
            return command
        if ctx.resilient_parsing:
            return None
        close = difflib.get_close_matches(cmd_name, COMMANDS, n=1)
        ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {close[0]}?" if close else ""))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a tensor's name may be beyond the locale's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                return super().invoke(ctx)
        except EdgecError as error:
            bad_index = isinstance(error, CodeFault) and error.kind == "status"
            failed = isinstance(error, CompileError | DeviceError) and not bad_index
            raise Failure(str(error), 1 if failed else 2) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly
                raise
            if error.filename is None:
                raise Failure(f"{error.strerror or error}.", 1) from None
            raise Failure(f"{error.filename}: {error.strerror}.", 2) from None
        except MemoryError:
            raise Failure("out of memory. Give the model smaller inputs, or use a larger machine.", 1) from None


@click.group(cls=Subcommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="edgec", message="%(prog)s %(version)s")
def main() -> None:
    """Compile TFLite and ONNX models, and kernels written in Python, into static libraries for Arm cores.

    \b
    Examples:
      edgec inspect model.tflite
      edgec compile model.tflite --target cortex-a76 --name net -o out --check
      edgec bench model.tflite --board ssh://pi@pi5.local
    """
