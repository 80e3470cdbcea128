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
def linked(library: Library, *flags: str) -> Iterator[Path]:
    ports = library.binary.entries[0].ports
    macros = {
        "PORT_BYTES": [port.nbytes for port in ports],
        "PORT_IS_FLOAT": [int(port.dtype == "float32") for port in ports],
        "PORT_ARGUMENTS": [f"port[{index}]" for index in range(len(ports))],
    }
    defines = [f"-D{name}={','.join(map(str, items))}" for name, items in macros.items()]
    with tempfile.TemporaryDirectory() as folder:
        library.export(folder)
        compiler = ["aarch64-linux-gnu-gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-static", f"-I{folder}"]
        program = Path(folder, "program")
        sources = [HERE / "library_driver.c", Path(folder, "libnet.a")]
        subprocess.run([*compiler, *flags, *defines, *sources, "-o", program], check=True)
        yield program


def measure_library(library: Library) -> Estimate:
    with linked(library) as program:
        return measure(library.target, [program])


def serial_instructions(library: Library) -> int:
    with linked(library) as program:
        return sum(record(library.target, [program]).instructions_by_region())


def longest_path(library: Library) -> int:
    """Instructions of `net_run_parallel`: the code outside parallel loops, and the largest task of each loop."""
    with linked(library, "-DPARALLEL") as program:
        run = record(library.target, [program])
    regions = iter(run.instructions_by_region())
    total = next(regions)
    for tasks in map(int, run.printed.split()):
        total += max(islice(regions, tasks), default=0) + next(regions)
    return total
