"""Compiles LLVM IR in worker processes, so that nothing LLVM does can end the user's."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgec.errors import CompileError
from edgec.target import Target

MODULE_SEPARATOR = "\n; ---- next module ----\n"
_JOBS_PER_WORKER = 500  # each compile leaks about 90 KB


class _Worker:
    def __init__(self) -> None:
        self.jobs = 0
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("llvm_worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            process_group=0,  # Ctrl-C is for the parent; a worker ends when its input closes
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: tuple[Any, ...]) -> tuple[bool, Any]:
        assert self._process.stdin and self._process.stdout
        self.jobs += 1
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            reply: tuple[bool, Any] = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip()[:600]
            raise CompileError(f"LLVM stopped while compiling a kernel: {said or 'it gave no reason'}") from None
        return reply

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError, ValueError):
            self._process.communicate()
        self._errors.close()


_idle: list[_Worker] = []
_slots = threading.BoundedSemaphore(os.cpu_count() or 1)


@atexit.register
def _close_idle_workers() -> None:
    while _idle:
        _idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)


def _take_worker() -> _Worker:
    with suppress(IndexError):
        while not (worker := _idle.pop()).is_alive():
            worker.close()
        return worker
    return _Worker()


def _compile(llvm_ir: str, target: Target, assembly: bool) -> Any:
    sources, features = llvm_ir.split(MODULE_SEPARATOR), target.isa.llvm_features(target.features)
    with _slots:
        worker = _take_worker()
        try:
            succeeded, result = worker.ask((sources, target.name, features, assembly))
        except BaseException:
            worker.close()
            raise
        if worker.jobs < _JOBS_PER_WORKER:
            _idle.append(worker)
        else:
            worker.close()
    if not succeeded:
        raise CompileError(f"LLVM rejected a kernel: {result.strip()[:600]}")
    return result


def compile_object(llvm_ir: str, target: Target) -> bytes:
    return bytes(_compile(llvm_ir, target, assembly=False))


def compile_assembly(llvm_ir: str, target: Target) -> str:
    return str(_compile(llvm_ir, target, assembly=True))
