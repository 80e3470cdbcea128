"""A model or kernels that edgec compiled. `Model().run(*arrays)` returns a tuple of arrays.

edgec copies this file into each wheel, so it imports only NumPy, and keeps to Python 3.10.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import platform
import threading
import weakref
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

__all__ = ["Model", "UnsupportedCPU"]

_FOLDER = Path(__file__).parent
_AT_HWCAP, _AT_HWCAP2, _HWCAP_CPUID = 16, 26, 1 << 11
_FAILURES = {
    1: "an index that came from the data lies outside its tensor. Check the inputs",
    2: "a size is out of its range",
    3: "the state is full. Call reset()",
}
Facts = dict[str, Any]  # a part of the manifest


class UnsupportedCPU(RuntimeError):
    """None of the wheel's libraries can run here."""


@cache
def _support() -> ctypes.CDLL:
    support = ctypes.CDLL(str(_FOLDER / "support.so"))
    support.edgec_pool_create.restype = ctypes.c_void_p
    return support


def _core_parts() -> set[int]:
    """Of every core that this thread may use, since a board may have big and little ones."""
    allowed, parts = os.sched_getaffinity(0), set()
    try:
        for cpu in allowed:
            os.sched_setaffinity(0, [cpu])
            parts.add(_support().edgec_core_part())
    finally:
        os.sched_setaffinity(0, allowed)
    return parts


def _choose(libraries: Sequence[Facts]) -> Facts:
    targets = " and ".join(each["target"] for each in libraries)
    if platform.machine() != "aarch64" or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise UnsupportedCPU(f"{__name__} was compiled for {targets}, and needs a 64-bit Python on AArch64 Linux.")
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype, getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
    first, second = getauxval(_AT_HWCAP), getauxval(_AT_HWCAP2)

    def lacking(library: Facts) -> list[str]:
        return [name for name, (low, high) in library["features"].items() if low & ~first or high & ~second]

    if not (usable := [each for each in libraries if not lacking(each)]):
        fewest: list[str] = sorted(map(lacking, libraries), key=len)[0]
        raise UnsupportedCPU(
            f"{__name__} was compiled for {targets} and needs {', '.join(fewest)}, "
            "which this CPU lacks. Compile it again with a further --target for this core: cortex-a53 runs on any."
        )
    parts = _core_parts() if usable[1:] and first & _HWCAP_CPUID else set()
    return max(usable, key=lambda each: (each["part"] in parts, len(each["features"]), not each["in_order"]))


def _aligned(size: int) -> Any:
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: size + 1]


@cache
def _formula(size: int | str) -> CodeType:
    return compile(str(size), "size", "eval")


def _at(sizes: Iterable[int | str], known: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(each if isinstance(each, int) else eval(_formula(each), {}, known) for each in sizes)


def _solve(equations: Sequence[tuple[int | str, int]], known: dict[str, int]) -> None:
    """Adds each size that is the one unknown of an equation: the least value that reaches its goal."""
    pending = [(size, goal) for size, goal in equations if isinstance(size, str)]
    for size, goal in pending * len(pending):
        if len(unknown := set(_formula(size).co_names) - {"min", "max", *known}) == 1:
            (name,) = unknown
            reaches = lambda guess: _at([size], {**known, name: guess})[0] >= goal  # noqa: B023, E731
            known[name] = goal if size == name else bisect_left(range(1 << 30), True, key=reaches)


def _number(port: Facts, given: Any) -> Any:
    array = np.asarray(given)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"{port['name']} must be one number, not {array.dtype} of shape {array.shape}.")
    number = array.astype(port["dtype"]).reshape(())
    if number.dtype.kind != "f" and number.item() != array.item():
        raise ValueError(f"{port['name']} is {port['dtype']}, which cannot hold {array.item()}.")
    return number


def _by_value(number: Any) -> Any:
    if number.dtype == np.float16:  # in the low half of a float's register
        return ctypes.c_float.from_buffer_copy(number.tobytes() + bytes(2))
    return np.ctypeslib.as_ctypes_type(number.dtype)(number.item())


def _bind(entry: Facts, inputs: Sequence[Any], sizes: Mapping[str, int]) -> tuple[dict[int, Any], dict[str, int]]:
    """The checked inputs by their place among the ports, and the value of each size."""
    ports = entry["ports"]
    ranges = {port["name"]: port["size"] for port in ports if port.get("size")}
    plain = [port["name"] for port in ports if port["access"] != "write" and not port.get("size")]
    if not len(plain) <= len(inputs) <= len(plain) + len(ranges):
        raise TypeError(f"{entry['name']} takes {len(plain)} arrays ({', '.join(plain)}), but was given {len(inputs)}.")
    if strange := set(sizes) - set(ranges):
        raise ValueError(f"{entry['name']} has no size {min(strange)!r}. Its sizes are: {', '.join(ranges) or 'none'}.")
    told = list(ranges)[len(inputs) - len(plain) :]
    places = [at for at, p in enumerate(ports) if p["access"] != "write" and not (p.get("size") and p["name"] in told)]
    given = {
        at: _number(ports[at], x) if ports[at].get("by_value") else _stored(ports[at], x)
        for at, x in zip(places, inputs, strict=True)
    }
    known = {**sizes, **{ports[at]["name"]: int(x) for at, x in given.items() if ports[at].get("size")}}
    _solve([pair for at, x in given.items() for pair in zip(ports[at]["shape"], x.shape, strict=False)], known)
    for at, array in given.items():
        if (port := ports[at])["dtype"] != array.dtype:
            raise TypeError(f"{port['name']} must be {port['dtype']}, not {array.dtype}. Convert it with astype.")
        if array.ndim != len(port["shape"]) or array.shape != _at(port["shape"], {**dict.fromkeys(ranges, 1), **known}):
            raise ValueError(f"{port['name']} must have the shape {tuple(port['shape'])}, not {array.shape}.")
        if port.get("strides") and array.size and array.strides == tuple(sorted(array.strides, reverse=True)):
            _solve([*zip(port["strides"], (step // array.itemsize for step in array.strides), strict=True)], known)
    for port in (port for port in ports if port.get("strides")):
        shape = _at(port["shape"], {**dict.fromkeys(ranges, 1), **known})
        _solve([(step, math.prod(shape[axis + 1 :])) for axis, step in enumerate(port["strides"])], known)
    for name, (least, largest) in ranges.items():
        if name not in known:
            raise ValueError(f"no input tells the size {name}. Give it with sizes=.")
        if not least <= known[name] <= largest:
            raise ValueError(f"{name} is {known[name]}, and {entry['name']} was compiled for {least} to {largest}.")
    for requirement in entry.get("requirements", ()):
        if _at([requirement], known)[0] < 0:
            raise ValueError(f"{entry['name']} needs {requirement} >= 0, which {known} does not meet.")
    return given, known


def _buffer(port: Facts, given: Any, sizes: Mapping[str, int]) -> Any:
    """The caller's own array where the library can read it as it lies, and otherwise a new one."""
    shape, dtype = _at(port["shape"], sizes), np.dtype(port["dtype"])
    strides = (
        port.get("strides") and all(shape) and tuple(dtype.itemsize * step for step in _at(port["strides"], sizes))
    )
    if (
        port["access"] == "read"
        and given.flags.aligned
        and (given.strides == strides if strides else given.flags.c_contiguous)
    ):
        return given
    if strides:
        reach = dtype.itemsize + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        array = np.ndarray(shape, dtype, _aligned(reach), strides=strides)
    else:
        array = np.zeros(shape, dtype)
    if given is not None:
        array[...] = given
    return array


def _stored(port: Facts, given: Any) -> Any:
    """An array of a type that C lacks becomes its bits, or for an integer its value."""
    if (array := np.asarray(given)).dtype.name != port.get("holds"):
        return array
    return array.view(port["dtype"]) if "float" in array.dtype.name else array.astype(port["dtype"])


def _results(written: Sequence[tuple[Facts, Any]]) -> tuple[Any, ...]:
    """Without the lengths, and with each output that has one cut to it."""
    lengths = {port["length_of"][0]: (port["length_of"][1], int(x)) for port, x in written if port.get("length_of")}

    def trimmed(name: str, array: Any) -> Any:
        axis, length = lengths[name]
        shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)

    return tuple(trimmed(p["name"], x) if p["name"] in lengths else x for p, x in written if not p.get("length_of"))


def _end_pool(pool: ctypes.c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has none of the threads
        _support().edgec_pool_destroy(pool)


class Model:
    """The library that suits this CPU, with a workspace and a state of its own. Threads may share one, and take turns.

    `target` is the core that it was compiled for. `inputs` and `outputs` give each tensor's `name`, `shape`, `dtype`,
    `scale`, `zero_point` and `frame`, for the first entry.
    """

    def __init__(self) -> None:
        facts = _choose(json.loads((_FOLDER / "libraries.json").read_bytes()))
        self.target: str = facts["target"]
        self._name, self._entries = facts["name"], {entry["name"]: entry for entry in facts["entries"]}
        ports = facts["entries"][0]["ports"]
        self.inputs = [port for port in ports if port["access"] != "write" and not port.get("size")]
        self.outputs = [port for port in ports if port["access"] != "read" and not port.get("length_of")]
        self._code = ctypes.CDLL(str(_FOLDER / f"{self.target}.so"))  # whose calls release the GIL
        self._workspace = _aligned(max(self._most("workspace_bytes"), self._most("parallel_workspace_bytes")))
        self._state, self._lock = _aligned(self._most("state_bytes")), threading.Lock()
        self._pool: ctypes.c_void_p | None = None
        self.reset()

    def _most(self, key: str) -> int:
        return int(max(entry[key] for entry in self._entries.values()))

    def reset(self) -> None:
        """Makes a model with state forget its calls."""
        with self._lock:
            for name in [name for name, entry in self._entries.items() if entry["state_bytes"]][:1]:
                self._code[f"{name}_reset"](ctypes.c_void_p(self._state.ctypes.data))

    def run(
        self,
        *inputs: Any,
        entry: str | None = None,
        parallel: bool | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[Any, ...]:
        """Takes an array for each input and a number for each scalar, and returns a new array for each output.

        `entry` chooses among several kernels or signatures. `sizes` gives those that the arrays do not tell. A library
        with threads uses them unless `parallel` is False.
        """
        facts = self._entries.get(self._name if entry is None else f"{self._name}_{entry}") or self._entries.get(entry)
        if facts is None:
            raise ValueError(f"entry must be one of {', '.join(self._entries)}, not {entry!r}.")
        if parallel and facts["threads"] == 1:
            raise ValueError(f"{facts['name']} has no parallel entry. Compile it with --threads above 1.")
        parallel = facts["threads"] > 1 if parallel is None else parallel
        given, known = _bind(facts, inputs, sizes or {})
        buffers, arguments = {}, []
        for at, port in enumerate(facts["ports"]):
            if port.get("by_value"):
                arguments.append(ctypes.c_int32(known[port["name"]]) if port.get("size") else _by_value(given[at]))
            else:
                buffers[at] = _buffer(port, given.get(at), known)
                arguments.append(ctypes.c_void_p(buffers[at].ctypes.data))
        memory = [self._workspace, self._state] if facts["state_bytes"] else [self._workspace]
        arguments += [ctypes.c_void_p(each.ctypes.data) for each in memory]
        with self._lock:
            arguments += [_support().edgec_pool_parallel_for, self._threads()] if parallel else []
            status = getattr(self._code, f"{facts['name']}_run{'_parallel' * parallel}")(*arguments)
        if status:
            raise RuntimeError(f"{facts['name']} returned {status}: {_FAILURES.get(status, 'it failed')}.")
        return _results([(port, buffers[at]) for at, port in enumerate(facts["ports"]) if port["access"] != "read"])

    def _threads(self) -> ctypes.c_void_p:
        if self._pool is None:
            count = min(self._most("threads"), len(os.sched_getaffinity(0)))
            self._pool = ctypes.c_void_p(_support().edgec_pool_create(count))
            # At exit, a daemon thread may still be in a call.
            weakref.finalize(self, _end_pool, self._pool, os.getpid()).atexit = False
        return self._pool
