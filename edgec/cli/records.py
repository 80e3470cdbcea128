"""`edgec records`: shows, merges and prunes files of tuning records."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, printable, shortened, warn

if TYPE_CHECKING:
    from edgec.records import Records


class _ShowByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_file = args and args[0] not in self.commands and ("." in args[0] or Path(args[0]).exists())
        return super().parse_args(ctx, ["show", *args] if names_file else args)


@click.group("records", cls=_ShowByDefault)
def command() -> None:
    """Show, merge and prune files of tuning records.

    \b
    Examples:
      edgec records show pi5.jsonl
      edgec records merge pi4.jsonl pi5.jsonl -o all.jsonl
      edgec records prune all.jsonl
    """


@command.command()
@click.argument("file", type=options.FILE)
@options.as_json
def show(file: Path, as_json: bool) -> None:
    """List each workload's winner beside its default."""
    from edgec.records import Records
    from edgec.records.record import format_cost

    records = Records.load(file)
    for note in records.notes:
        warn(note)
    entries = _summary(records)
    if as_json:
        print_json({"workloads": entries})
        return
    rows = []
    for entry in entries:
        costs = [format_cost(entry[name], entry["method"]) for name in ("default_cost", "cost")]
        speedup = f"{entry['default_cost'] / entry['cost']:.2f}x" if entry["cost"] else "-"
        where = (entry["core"], entry["threads"], entry["method"])
        rows.append((entry["workload"][:8], shortened(entry["layer"]), *where, entry["trials"], *costs, speedup))
    heading = ("workload", "layer", "core", "threads", "measured by", "trials", "default", "best", "speed-up")
    print_table(heading, rows, right=(3, 5, 6, 7, 8))
    if wrong := sum(entry["wrong"] for entry in entries):
        warn(f'{wrong} candidate(s) gave a wrong result. Please report the lines with "kind":"wrong".')


@command.command()
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@click.option(
    "-o", "--output", required=True, type=options.FILE, help="The file to add them to. It may be one of FILES."
)
def merge(files: tuple[Path, ...], output: Path) -> None:
    """Join files, without duplicates or damaged lines."""
    from edgec.records.file import Contents, read, rewrite

    parts = [read(file) for file in files]

    def join(present: Contents) -> Contents:
        records = {record.identity: record for part in (present, *parts) for record in part.records}
        return Contents(list(records.values()), [line for part in (present, *parts) for line in part.newer_lines])

    click.echo(f"{printable(str(output))} holds {len(rewrite(output, join).records)} records.")


@command.command()
@click.argument("file", type=options.FILE)
@click.option("--keep", metavar="N", type=click.IntRange(0), default=0, help="Also keep each workload's N best trials.")
def prune(file: Path, keep: int) -> None:
    """Keep only what a compile uses, and any wrong candidates."""
    from edgec.records import Records
    from edgec.records.file import Contents, read, rewrite

    before = len(read(file).records)
    after = rewrite(file, lambda contents: Contents(Records(contents.records).pruned(keep), contents.newer_lines))
    click.echo(f"Kept {len(after.records)} of {before} records in {printable(str(file))}.")


def _summary(records: Records) -> list[dict[str, Any]]:
    from edgec.records.record import UNITS

    entries = []
    for key in records.workloads():
        for method, unit in UNITS.items():
            if found := records.of(key, method):
                kinds = Counter(record.kind for record in found)
                winner = next(iter(records.winners(key, method)), None)
                entries.append(
                    {
                        **key._asdict(),
                        "layer": found[-1].layer,
                        "method": method,
                        "unit": unit,
                        "trials": len(found) - kinds["winner"],
                        "failed": kinds["failed"],
                        "wrong": kinds["wrong"],
                        "default_cost": winner and winner.default_cost,
                        "cost": winner and winner.cost,
                        "decisions": winner and winner.decisions,
                    }
                )
    return entries
