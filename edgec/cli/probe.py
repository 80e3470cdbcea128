"""`edgec probe`."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, printable, warn
from edgec.errors import UsageError

if TYPE_CHECKING:
    from edgec.devices.board import Board
    from edgec.devices.probe import Survey

JSON_VERSION = 1


@click.command("probe")
@click.argument("board")
@options.target
@click.option(
    "-o",
    "--output",
    metavar="FILE.toml",
    type=options.FILE,
    help="Write the board file here. For an ssh:// address it is HOST.toml by default, unless that exists.",
)
@click.option(
    "--trust", metavar="SHA256:...", multiple=True, help="Consent to an unknown host key of this fingerprint."
)
@options.as_json
def command(board: str, target: str | None, output: Path | None, trust: tuple[str, ...], as_json: bool) -> None:
    """Connect to BOARD, say what it is, and write a board file for it.

    \b
    Examples:
      edgec probe ssh://pi@pi5.local -o pi5.toml
      edgec probe ssh://rock@rock5b.local --target cortex-a55 -o little.toml
    """
    from edgec.devices.board import load_board
    from edgec.devices.connect import open_device
    from edgec.devices.runner_device import RunnerDevice
    from edgec.devices.ssh.prompts import Prompts

    given = load_board(board)
    if given.ssh is None and given.emulator not in ("qemu-user", "local"):
        raise UsageError(f"{given.name} is an emulated {given.target}, with nothing to probe. Give ssh://user@host.")
    if output is None and given.ssh and "://" in board:
        default = Path("".join(c if c.isalnum() or c in "-." else "-" for c in given.ssh.host) + ".toml")
        output = None if os.path.lexists(default) else default
    if output:
        _check_replaceable(output, given)
    with open_device(replace(given, target=None, cores=None) if given.ssh else given, target, Prompts(trust)) as device:
        assert isinstance(device, RunnerDevice)
    survey = device.survey
    if output:
        description = given.description or survey.model or ""
        _write(output, replace(given, target=device.target.name, cores=device.cores, description=description))
    warnings = _warnings(survey, given)
    for warning in warnings:
        warn(warning)
    report: dict[str, Any] = {"board": device.name, "target": device.target.name, "emulated": device.emulated}
    report |= asdict(survey) | {"features": sorted(survey.features), "board_file": output and str(output)}
    if as_json:
        print_json({"version": JSON_VERSION, **report, "warnings": warnings})
    else:
        _print(report)


def _warnings(survey: Survey, board: Board) -> list[str]:
    warnings = []
    if survey.userland_bits == 32:
        warnings.append(
            "the board has a 32-bit userland on a 64-bit kernel. edgec can time code there, but its compiler cannot "
            "link edgec's libraries. Flash a 64-bit system, or cross-compile a static AArch64 program."
        )
    if survey.celsius is not None and survey.celsius >= board.timing.max_celsius:
        warnings.append(f"the board is hot ({survey.celsius:g} C). Timing will wait for it to cool.")
    return warnings


def _check_replaceable(path: Path, board: Board) -> None:
    from edgec.devices.board import load_board

    if path.is_file() and path.stat().st_size:
        try:
            old = load_board(path.absolute())
        except UsageError:
            raise UsageError(f"{path} exists and is not a board file. Choose another name.") from None
        addresses = {each.ssh and (each.ssh.host.lower(), each.ssh.port or 22) for each in (old, board)}
        if len(addresses) > 1:
            raise UsageError(f"{path} describes another board. Choose another name, or delete it first.")


def _write(path: Path, board: Board) -> None:
    from edgec.devices.board import format_board
    from edgec.package.transaction import replace_file

    try:
        replace_file(path, format_board(board).encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def _print(report: dict[str, Any]) -> None:
    emulated = " (emulated: its times are not speeds)" * report["emulated"]
    click.echo(printable(f"{report['board']}: {report['model'] or 'an AArch64 Linux board'}{emulated}"))
    rows = [
        [
            cluster["target"] if cluster["known"] else f"{cluster['midr']:#x} (nearest: {cluster['target']})",
            ",".join(map(str, cluster["cpus"])),
            f"{cluster['max_khz'] // 1000} MHz" if cluster["max_khz"] else "unknown",
            cluster["governor"] or "unknown",
            ", ".join(f"{name} {size}" for name, size in cluster["caches"].items()) or "unknown",
        ]
        for cluster in report["clusters"]
    ]
    print_table(["Core", "CPUs", "Top clock", "Governor", "Caches"], rows)
    click.echo(f"Features: {', '.join(report['features'])}")
    click.echo("Temperature: " + ("no sensor" if report["celsius"] is None else f"{report['celsius']:.1f} C"))
    if report["board_file"]:
        click.echo(printable(f"Wrote {report['board_file']}. Use it as: --board {report['board_file']}"))
