"""`edgec doctor`."""

from __future__ import annotations

import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table
from edgec.devices.programs import cache_folder, runner_is_available
from edgec.ir.dtypes import INT32
from edgec.version import VERSION

_REINSTALL = "reinstall edgec with pip"
_PACKAGES = ("numpy", "llvmlite", "islpy", "unicorn", "pyelftools", "tflite", "onnx", "paramiko", "scikit-learn")
# Each tool, what it is for, and Debian's package.
_TOOLS = (
    ("aarch64-linux-gnu-gcc", "linking Linux programs on this machine", "gcc-aarch64-linux-gnu"),
    ("qemu-aarch64", "running those programs, and qemu-user boards", "qemu-user"),
    ("qemu-system-aarch64", "bare-metal images, and qemu-system boards", "qemu-system-arm"),
)


@dataclass(frozen=True)
class Finding:
    name: str
    present: bool
    required: bool
    detail: str  # what it is; or, when it is absent, how to get it


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> None:
    """Say what is installed, and how to get the rest. Exits 1 if edgec cannot compile here."""
    findings = list(_findings())
    healthy = all(finding.present for finding in findings if finding.required)
    if as_json:
        print_json({"edgec": VERSION, "healthy": healthy, "findings": [asdict(finding) for finding in findings]})
    else:
        click.echo(f"edgec {VERSION}, Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
        rows = [("ok" if f.present else "FAILED" if f.required else "absent", f.name, f.detail) for f in findings]
        print_table(("State", "Part", "Detail"), rows)
        click.echo("\nedgec can compile and check models here." if healthy else "\nMend what FAILED before compiling.")
    click.get_current_context().exit(0 if healthy else 1)


def _findings() -> Iterator[Finding]:
    for package in _PACKAGES:
        yield _attempt(package, partial(metadata.version, package), _REINSTALL)
    yield _attempt("compiler", _compile_and_check, _REINSTALL)
    has_runner = runner_is_available()
    yield Finding("runner", has_runner, False, "ready for boards" if has_runner else "for boards: pip install ziglang")
    yield _attempt("cache", _cache, "builds will be slower: set EDGEC_CACHE_DIR to a writable folder", False)
    for tool, use, package in _TOOLS:
        path = shutil.which(tool)
        yield Finding(tool, bool(path), False, path or f"for {use}: apt install {package}")
    dask = partial(metadata.version, "distributed")
    yield _attempt("distributed", dask, "for tune --cluster: pip install distributed", False)


def _attempt(name: str, trial: Callable[[], str], cure: str, required: bool = True) -> Finding:
    try:
        return Finding(name, True, required, trial())
    except Exception as error:  # a broken installation may raise anything
        return Finding(name, False, required, f"{cure} ({error})" if required else cure)


def _compile_and_check() -> str:
    from edgec import te
    from edgec.driver.compiler import build

    values = te.placeholder((19,), INT32, name="values")
    doubled = te.compute((19,), lambda i: values[i] * 2, name="doubled")
    build(te.create_prim_func([values, doubled]), "cortex-a53").check()
    return "built a kernel with LLVM and checked it in the emulator"


def _cache() -> str:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    size = sum(os.path.getsize(path) for path in folder.rglob("*") if path.is_file())
    return f"{folder}, {size / 1e6:.1f} MB; safe to delete"
