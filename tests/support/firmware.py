"""Builds C programs against exported libraries with Debian's cross compiler, and runs them under QEMU."""

import subprocess
from pathlib import Path

from tests.support.needs import need_tool

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def call(*words: object, status: int = 0, **how) -> str:
    """What the command printed on standard output."""
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, errors="replace", **how)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def link_c(folder: Path, source: str | Path, *flags: object) -> Path:
    """Links the source, given as text or as a path, with every archive in the folder."""
    if isinstance(source, str):
        (folder / "test.c").write_text(source)
        source = folder / "test.c"
    compiler, program = need_tool("aarch64-linux-gnu-gcc"), folder / "program"
    archives = sorted(folder.glob("*.a"))
    call(compiler, *STRICT, "-O1", "-static", f"-I{folder}", *flags, source, *archives, "-o", program)
    return program


def emulate(program: Path, *arguments: object, cpu: str = "cortex-a76", status: int = 0) -> str:
    return call(need_tool("qemu-aarch64"), "-cpu", cpu, program, *arguments, status=status)
