"""Spreads work over several boards, and takes a dead board's work to the others."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from edgec.devices.device import Device
from edgec.devices.faults import BoardLost
from edgec.errors import UsageError

T = TypeVar("T")
_Job = tuple[Callable[[Device], Any], "Future[Any]"]


class BoardPool:
    """Owns its devices, and has a thread for each."""

    def __init__(self, devices: Sequence[Device], lost: Sequence[str] = ()) -> None:
        if not devices:
            raise UsageError("a pool needs at least one board.")
        if len({(device.target.name, device.emulated, device.estimates) for device in devices}) > 1:
            kinds = ", ".join(f"{d.name} is {'an emulated' if d.emulated else 'a'} {d.target.name}" for d in devices)
            raise UsageError(f"these boards' costs cannot be compared: {kinds}. Use boards of one kind together.")
        self.devices = tuple(devices)
        self.target = devices[0].target
        self.emulated = devices[0].emulated
        self.estimates = devices[0].estimates
        self.lost = list(lost)  # why each dead board died
        self._alive = len(devices)
        self._jobs: deque[_Job] = deque()
        self._closed = False
        self._changed = threading.Condition()
        self._threads = [threading.Thread(target=self._serve, args=(device,), daemon=True) for device in devices]
        for thread in self._threads:
            thread.start()

    def submit(self, work: Callable[[Device], T]) -> Future[T]:
        """Calls `work` with the first free board, and from the start with another if that one is lost."""
        future: Future[T] = Future()
        with self._changed:
            if self._closed:
                raise UsageError("the pool of boards is closed.")
            self._jobs.append((work, future))
            self._changed.notify()
        self._fail_if_abandoned()
        return future

    def close(self) -> None:
        """Cancels the work that has not started, waits for the rest, and closes the boards."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            waiting = [future for _, future in self._jobs]
        for future in waiting:
            future.cancel()
        for thread in self._threads:
            thread.join()
        for _, future in self._take_all():
            future.set_exception(BoardLost("the pool of boards was closed."))
        for device in self.devices:
            device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self, device: Device) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if self._closed:
                    return
                work, future = self._jobs.popleft()
            if not (future.running() or future.set_running_or_notify_cancel()):
                continue
            try:
                future.set_result(work(device))
            except BoardLost as error:
                with self._changed:
                    self.lost.append(str(error))
                    self._alive -= 1
                    self._jobs.appendleft((work, future))
                    self._changed.notify()
                self._fail_if_abandoned()
                return
            except BaseException as error:
                future.set_exception(error)

    def _fail_if_abandoned(self) -> None:
        if not self._alive:
            for _, future in self._take_all():
                future.set_exception(BoardLost("no board is left: " + " ".join(self.lost)))

    def _take_all(self) -> list[_Job]:
        with self._changed:
            jobs, self._jobs = self._jobs, deque()
        return [job for job in jobs if job[1].running() or job[1].set_running_or_notify_cancel()]
