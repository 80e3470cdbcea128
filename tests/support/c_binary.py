"""Makes a `Binary` from C, for code that edgec would never generate: faults, odd relocations, exact instructions."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from edgec.ir.binary import Binary, Entry, ObjectFile, Port


@functools.cache
def c_object(source: str, *flags: str) -> ObjectFile:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.c").write_text(source)
        command = ["aarch64-linux-gnu-gcc", "-O2", "-ffreestanding", "-ffunction-sections", "-ffixed-x18", *flags]
        subprocess.run([*command, "-c", "unit.c"], cwd=folder, check=True, stderr=sys.stderr)
        return ObjectFile("unit.o", Path(folder, "unit.o").read_bytes())


def c_binary(sources, ports, *, flags=(), features=(), probes=None, **entry) -> Binary:
    """A library named `k`. Each port is (name, shape, dtype, access)."""
    sources = [sources] if isinstance(sources, str) else sources
    entry = {"workspace_bytes": 0, "stack_bytes": 1024} | entry
    return Binary(
        "k",
        "cortex-a76",
        frozenset(features),
        (Entry("k", tuple(Port(*port) for port in ports), **entry),),
        tuple(c_object(source, *flags) for source in sources),
        probes and c_object(probes, *flags),
    )
