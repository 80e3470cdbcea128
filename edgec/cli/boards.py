"""`edgec boards`."""

from __future__ import annotations

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table


@click.command("boards")
@options.as_json
def command(as_json: bool) -> None:
    """List the profiles that --board takes. A profile is emulated; `edgec probe` writes the file for a real board."""
    from edgec.devices.board import board_names, load_board

    fields = ("name", "target", "cores", "description")
    rows = [[getattr(load_board(name), field) for field in fields] for name in board_names()]
    if as_json:
        print_json({"boards": [dict(zip(fields, row, strict=True)) for row in rows]})
    else:
        print_table(("Board", "Core", "Cores", "Description"), rows, right=(2,))
