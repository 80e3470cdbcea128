"""Processes that schedule, compile and emulate for the compiler and the tuner.

LLVM aborts on what it cannot compile, and a death here costs one job. In the pools of `concurrent.futures` and loky it
fails every job in flight, and those built on `multiprocessing` run the user's script again in each worker.
"""

from __future__ import annotations

import atexit
import gc
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeVar, cast

from edgec.errors import CompileError, EdgecError

Result = TypeVar("Result")
_JOBS_PER_WORKER = 1000  # each compile leaks about 90 KB, and a new worker has empty caches
# Neither isl nor the table of expressions may be used by two threads at once.
_ONE_JOB, _PICKLING = threading.Lock(), threading.Lock()
_is_worker = False


class _Worker:
    def __init__(self) -> None:
        self.jobs = 0
        self._said = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from edgec.workers import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._said,
            env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent
        )

    def exchange(self, request: bytes) -> bytes:
        assert self.process.stdin and self.process.stdout
        self.jobs += 1
        try:
            _send(request, self.process.stdin)
            reply: bytes = pickle.load(self.process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            reason = self._news().strip()[:600] or "It may have run out of memory."
            raise CompileError(f"a build process ended with status {self.process.wait()}. {reason}") from None
        print(self._news(), end="", file=sys.stderr)  # a user's rule may print
        return reply

    def _news(self) -> str:
        self._said.seek(0)
        text = self._said.read().decode(errors="replace")
        self._said.truncate(0)
        return text

    def close(self) -> None:
        with suppress(OSError), self._said, self.process:
            self.process.kill()


class _Slots:
    """A semaphore that serves urgent callers first, and each kind in the order of their coming."""

    def __init__(self, count: int) -> None:
        self._free, self._changed, self._tickets = count, threading.Condition(), itertools.count()
        self.waiting: set[tuple[bool, int]] = set()

    @contextmanager
    def taken(self, is_urgent: bool) -> Iterator[None]:
        with self._changed:
            self.waiting.add(ticket := (not is_urgent, next(self._tickets)))
            try:
                self._changed.wait_for(lambda: self._free and ticket == min(self.waiting))
            finally:
                self.waiting.remove(ticket)
                self._changed.notify_all()
            self._free -= 1
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()


class Pool:
    """Any number of threads may call `run`; `width` of them are served at once. Workers start when they are needed."""

    def __init__(self, width: int | None = None) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.width = width or min(usable or 1, 8)
        self._slots = _Slots(self.width)
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._is_closed = False

    def run(self, function: Callable[..., Result], *arguments: object, is_urgent: bool = False) -> Result:
        """Raises what the function raised, or a `CompileError` if its process died. A worker does its own jobs."""
        if _is_worker:
            return function(*arguments)
        reply = self._exchange(_pickled((function, arguments)), is_urgent)
        with _PICKLING:
            succeeded, value = pickle.loads(reply)
        if not succeeded:
            raise value
        return cast(Result, value)

    def _exchange(self, request: bytes, is_urgent: bool) -> bytes:
        with self._slots.taken(is_urgent):
            self._busy.add(worker := self._take())
            try:
                reply = worker.exchange(request)
            except BaseException:
                worker.close()
                raise
            finally:
                self._busy.discard(worker)
            self._idle.append(worker)
            return reply

    def _take(self) -> _Worker:
        with suppress(IndexError):
            while (worker := self._idle.pop()).process.poll() is not None or worker.jobs >= _JOBS_PER_WORKER:
                worker.close()
            return worker
        if self._is_closed:
            raise CompileError("the build was abandoned.")
        return _Worker()

    def close(self) -> None:
        """Abandons the work in flight."""
        self._is_closed = True
        for worker in list(self._busy):
            worker.process.kill()
        while self._idle:
            self._idle.pop().close()


SHARED = Pool()
atexit.register(SHARED.close)
os.register_at_fork(after_in_child=lambda: Pool.__init__(SHARED))


def _pickled(value: object) -> bytes:
    with _PICKLING:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(4 * limit)  # a level of an expression takes several of pickle's
        try:
            return pickle.dumps(value)
        finally:
            sys.setrecursionlimit(limit)


def _send(message: bytes, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def answer(request: bytes) -> bytes:
    """Takes (function, arguments) to (True, result) or (False, exception)."""
    try:
        with _ONE_JOB:  # a Dask worker may have threads
            function, arguments = pickle.loads(request)
            return _pickled((True, function(*arguments)))
    except EdgecError as error:
        return pickle.dumps((False, error))
    except Exception:
        return pickle.dumps((False, CompileError(f"a bug in edgec stopped a build:\n{traceback.format_exc(-3)}")))


def serve() -> None:
    """A worker's main program."""
    global _is_worker
    _is_worker = True
    gc.set_threshold(500_000)  # a build makes millions of small objects and few cycles
    replies, requests = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[bytes]()
    os.dup2(2, 1)

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:  # the parent has gone, perhaps by `kill -9`: stop at once, with any children
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply = answer(requests.get())
        sys.stdout.flush()
        _send(reply, replies)
        gc.collect(0)  # cheapest now, when little of the job is still alive
