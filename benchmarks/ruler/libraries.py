"""Measures a library that edgec built, linked into a C program. Its name must be "net"."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from edgec import Library

from .estimate import HERE, Estimate, measure, record


@contextmanager
def linked(library: Library, *flags: str, size: int = 0) -> Iterator[Path]:
    """Every size that the call chooses is `size`. Wide integers are 0, since they may be indices."""
    ports = library.binary.entries[0].ports
    macros = {
        "PORT_BYTES": [port.nbytes for port in ports],
        "PORT_FILLS": [{"float32": "FLOATS", "int32": "ZEROS", "int64": "ZEROS"}.get(p.dtype, "BYTES") for p in ports],
        "PORT_ARGUMENTS": [size if port.size else f"port[{index}]" for index, port in enumerate(ports)],
    }
    defines = [f"-D{name}={','.join(map(str, items))}" for name, items in macros.items()]
    with tempfile.TemporaryDirectory() as folder:
        library.export(folder)
        compiler = ["aarch64-linux-gnu-gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-static", f"-I{folder}"]
        program = Path(folder, "program")
        sources = [HERE / "library_driver.c", Path(folder, "libnet.a")]
        subprocess.run([*compiler, *flags, *defines, *sources, "-o", program], check=True)
        yield program


def measure_library(library: Library, size: int = 0) -> Estimate:
    with linked(library, size=size) as program:
        return measure(library.target, [program])


def serial_instructions(library: Library, size: int = 0) -> int:
    with linked(library, size=size) as program:
        return sum(record(library.target, [program]).instructions_by_region())


def longest_path(library: Library, size: int = 0) -> int:
    """Instructions of `net_run_parallel`: the code outside parallel loops, and the largest task of each loop."""
    with linked(library, "-DPARALLEL", size=size) as program:
        run = record(library.target, [program])
    regions = iter(run.instructions_by_region())
    total = next(regions)
    for tasks in map(int, run.printed.split()):
        total += max(islice(regions, tasks), default=0) + next(regions)
    return total
