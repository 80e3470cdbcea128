"""Where candidates are sketched and built: in local processes, or on a Dask cluster."""

from __future__ import annotations

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from edgec.errors import CompileError, UsageError
from edgec.tuning.worker import answer, receive, send
from edgec.version import VERSION

Result = TypeVar("Result")
_CONNECT_SECONDS = 10
_UNPICKLING = threading.Lock()  # it interns expressions, which one thread at a time may do


class Builder(ABC):
    """Any number of threads may call `run`; `width` of them are served at once."""

    width: int

    def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Raises what the function raised, or a `CompileError` if its process died."""
        reply = self._exchange(pickle.dumps((function, arguments)))
        with _UNPICKLING:
            succeeded, value = pickle.loads(reply)
        if not succeeded:
            raise value
        return cast(Result, value)

    @abstractmethod
    def _exchange(self, request: bytes) -> bytes: ...

    @abstractmethod
    def close(self) -> None:
        """Abandons the work in flight."""


def open_builder(jobs: int | None, cluster: str | None) -> Builder:
    if cluster is not None:
        return DaskBuilder(cluster)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return LocalBuilder(jobs or min(usable or 1, 8))


class LocalBuilder(Builder):
    """Unlike a `multiprocessing` pool, it never imports the user's script, and a process that dies costs one job."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._closed = False
        self._started: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for _ in range(width):
            self._idle.put(self._start())

    def _start(self) -> subprocess.Popen[bytes]:
        path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "edgec.tuning.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the tuner alone
        )
        self._started.append(process)
        return process

    def _exchange(self, request: bytes) -> bytes:
        process = self._idle.get()
        assert process.stdin is not None and process.stdout is not None
        try:
            send(process.stdin, request)
            return receive(process.stdout)
        except (EOFError, OSError, ValueError):
            status = _end(process)
            if not self._closed:
                process = self._start()
            raise CompileError(f"a build process ended with status {status}. It may have run out of memory.") from None
        finally:
            self._idle.put(process)

    def close(self) -> None:
        self._closed = True
        for process in self._started:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> int:
    if process.poll() is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # its LLVM workers too
    status = process.wait()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            assert pipe is not None
            pipe.close()
    return status


class DaskBuilder(Builder):
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("a cluster needs Dask. Install it with: pip install 'edgec[cluster]'") from None
        self._address = address
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot reach a Dask scheduler at {address}: {error}. Start one with `dask scheduler`, "
                "and give the address that it prints."
            ) from None
        try:
            self.width = self._count_workers()
        except BaseException:
            self.close()
            raise

    def _count_workers(self) -> int:
        def installed_version() -> str | None:  # nested, so that it is sent whole to workers that lack edgec
            try:
                from edgec.version import VERSION
            except ImportError:
                return None
            return VERSION

        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise UsageError(f"{self._address} has no workers. Start some: dask worker {self._address}") from None
        for worker, version in self._client.run(installed_version).items():
            if version != VERSION:
                found = f"has edgec {version}" if version else "lacks edgec"
                raise UsageError(f"the Dask worker {worker} {found}. Install edgec {VERSION} there.")
        return len(self._client.nthreads())

    def _exchange(self, request: bytes) -> bytes:
        try:
            return cast(bytes, self._client.submit(answer, request, pure=False).result())
        except self._dask.KilledWorker:
            raise CompileError("the build ended each Dask worker that tried it.") from None
        except Exception as error:  # `answer` raises nothing, so this is the cluster's own failure
            raise UsageError(
                f"lost the Dask cluster at {self._address}: {error!r}. Run the command again to resume."
            ) from None

    def close(self) -> None:
        self._client.close()
