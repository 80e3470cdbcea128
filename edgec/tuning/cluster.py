"""Sketches and builds candidates on a Dask cluster, in place of local processes."""

from __future__ import annotations

from typing import Any, cast

from edgec.errors import CompileError, UsageError
from edgec.version import VERSION
from edgec.workers import Pool, answer

_CONNECT_SECONDS = 10


class DaskPool(Pool):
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
            super().__init__(self._count_workers())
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

    def _exchange(self, request: bytes, is_urgent: bool) -> bytes:
        try:
            return cast(bytes, self._client.submit(answer, request, pure=False, priority=int(is_urgent)).result())
        except self._dask.KilledWorker:
            raise CompileError("the build ended each Dask worker that tried it.") from None
        except Exception as error:  # `answer` raises nothing, so this is the cluster's own failure
            raise UsageError(
                f"lost the Dask cluster at {self._address}: {error!r}. Run the command again to resume."
            ) from None

    def close(self) -> None:
        self._client.close()
