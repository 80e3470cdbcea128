"""Makes a `Binary` from C, for code that edgec would never generate: faults, odd relocations, exact instructions."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from edgec.ir.binary import Binary, Entry, ObjectFile, Port
from tests.support.needs import need_tool


@functools.cache
def c_object(source: str, *flags: str) -> ObjectFile:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.c").write_text(source)
        command = [
            need_tool("aarch64-linux-gnu-gcc"),
            "-O2",
            "-ffreestanding",
            "-ffunction-sections",
            "-ffixed-x18",
            *flags,
        ]
        subprocess.run([*command, "-c", "unit.c"], cwd=folder, check=True)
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


INPUT = np.arange(64, dtype="int32") * 3 - 50
_PORTS = [("a", (64,), "int32", "read"), ("b", (64,), "int32", "write")]


def unary(body: str, before: str = "", **options) -> Binary:
    """`k_run` from `INPUT`'s type and shape to the same, with `a`, `b` and the workspace `w` in scope."""
    return c_binary(f"{before}\nint k_run(int *a, int *b, char *w) {{ {body}; return 0; }}", _PORTS, **options)


def squares() -> Binary:
    return unary("for (int i = 0; i < 64; i++) b[i] = a[i] * a[i] + T[i & 3]", "static const int T[] = {5, 6, 7, 8};")


SQUARES = INPUT * INPUT + np.tile([5, 6, 7, 8], 16)
