"""`edgec targets`."""

from __future__ import annotations

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table
from edgec.ir.dtypes import FLOAT32, INT8


@click.command("targets")
@options.as_json
def command(as_json: bool) -> None:
    """List the cores that --target takes. Peaks are multiply-accumulates for each cycle."""
    from edgec.target import load_target, target_names

    targets = [load_target(name) for name in target_names()]
    if as_json:
        fields = ("name", "in_order", "l1d_bytes", "l2_bytes", "peak_macs")
        listed = [{**{f: getattr(t, f) for f in fields}, "features": sorted(t.features)} for t in targets]
        print_json({"targets": listed})
        return
    rows = [
        (
            target.name,
            "in order" if target.in_order else "out of order",
            f"{target.l1d_bytes >> 10} KiB",
            f"{target.l2_bytes >> 10} KiB",
            target.peak_macs[INT8],
            target.peak_macs[FLOAT32],
            " ".join(sorted(target.features)),
        )
        for target in targets
    ]
    print_table(("Core", "Issue", "L1D", "L2", "Peak int8", "Peak fp32", "Features"), rows, right=(2, 3, 4, 5))
