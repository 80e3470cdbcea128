"""Between arrays and an entry's arguments.

A *whole* list of inputs has one for each port that is read, sizes among them. Users may leave out the sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.devices.invocation import DIRT, Argument
from edgec.errors import UsageError
from edgec.ir.binary import Entry, Port, nearest_sizes
from edgec.ir.sizes import SizeVariable, dense_strides, is_bounded, largest, solve, substitute, typical

Arrays = Sequence[NDArray[Any]]
Sizes = Mapping[SizeVariable, int]


def read_ports(entry: Entry) -> list[Port]:
    return [port for port in entry.ports if port.access != "write"]


def sizes_in(entry: Entry, whole: Arrays) -> dict[SizeVariable, int]:
    return {port.size: int(array) for port, array in zip(read_ports(entry), whole, strict=True) if port.size}


def named_sizes(entry: Entry, given: Mapping[str, int] | None) -> dict[SizeVariable, int]:
    known = {size.name: size for size in entry.sizes}
    for name, value in (given or {}).items():
        if name not in known:
            raise UsageError(f"{entry.name} has no size {name!r}. Its sizes are: {', '.join(known) or 'none'}.")
        if not isinstance(value, int | np.integer):
            raise UsageError(f"the size {name} must be a whole number, not {value!r}.")
    return {known[name]: int(value) for name, value in (given or {}).items()}


def check_sizes(entry: Entry, sizes: Sizes) -> None:
    for size, value in sizes.items():
        if not size.least <= value <= size.largest:
            raise UsageError(
                f"{size} is {value}, and {entry.name} was compiled for {size.least} to {size.largest}. "
                "Keep within that, or compile it for a wider range."
            )
    for requirement in entry.requirements:
        if largest(substitute(requirement, sizes)) < 0:
            listed = ", ".join(f"{size}={value}" for size, value in sizes.items())
            near = ", ".join(f"{size}={value}" for size, value in nearest_sizes(entry, sizes).items())
            raise UsageError(f"{entry.name} needs {requirement} >= 0, which {listed} does not meet. {near} would.")


def trial_sizes(entry: Entry) -> list[dict[SizeVariable, int]]:
    """The ends of each range, and odd sizes between."""
    random = np.random.default_rng(0)
    ends = {
        size: (size.least, size.largest if is_bounded(size) else size.least + typical(size)) for size in entry.sizes
    }
    wanted = [{size: span[end] for size, span in ends.items()} for end in (0, 1)]
    wanted += [
        {size: int(random.integers(low, min(high, low + top) + 1)) | 1 for size, (low, high) in ends.items()}
        for top in (8, 70)
    ]
    found = [nearest_sizes(entry, each) for each in wanted]
    return [each for place, each in enumerate(found) if each not in found[:place]]


def _stored(port: Port, given: Any) -> NDArray[Any]:
    array = np.asarray(given)
    if array.dtype.name != port.holds:
        return array
    return array.view(port.dtype) if "float" in array.dtype.name else array.astype(port.dtype)


def trimmed_outputs(entry: Entry, outputs: Arrays) -> list[tuple[Port, NDArray[Any]]]:
    """Without the lengths, and with each output that has one cut to it."""
    pairs = list(zip((port for port in entry.ports if port.access != "read"), outputs, strict=True))
    lengths = {port.length_of[0]: (port.length_of[1], int(array)) for port, array in pairs if port.length_of}

    def trimmed(name: str, array: NDArray[Any]) -> NDArray[Any]:
        axis, length = lengths[name]
        shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)

    return [(p, trimmed(p.name, array) if p.name in lengths else array) for p, array in pairs if not p.length_of]


def in_held_type(port: Port, array: NDArray[Any]) -> NDArray[Any]:
    if not port.holds:
        return array
    import ml_dtypes  # takes most of a second

    dtype = getattr(ml_dtypes, port.holds)
    return array.view(dtype) if "float" in port.holds else array.astype(dtype)


def whole_inputs(entry: Entry, inputs: Sequence[Any], sizes: Mapping[str, int] | None = None) -> list[NDArray[Any]]:
    """Checks the inputs, and adds the sizes that they tell. Any that are given in place must be the first ones."""
    read, known = read_ports(entry), named_sizes(entry, sizes)
    plain = [port for port in read if not port.size]
    if not len(plain) <= len(inputs) <= len(read):
        names = ", ".join(port.name for port in plain)
        raise UsageError(f"{entry.name} takes {len(plain)} arrays ({names}), but was given {len(inputs)}.")
    told = entry.sizes[len(inputs) - len(plain) :]
    ports = [port for port in read if port.size not in told]
    given = [_number(port, x) if port.by_value else _stored(port, x) for port, x in zip(ports, inputs, strict=True)]
    pairs = list(zip(ports, given, strict=True))
    known |= {port.size: int(array) for port, array in pairs if port.size}
    known = solve(
        (pair for port, x in pairs if x.ndim == len(port.shape) for pair in zip(port.shape, x.shape, strict=True)),
        known,
    )
    for port, array in pairs:
        wanted = tuple(substitute(size, known) for size in port.shape)
        if array.dtype != port.dtype or array.shape != wanted:
            shape = f"{port.shape}" + f", here {wanted}" * (wanted != port.shape)
            found = f"{array.dtype} of shape {array.shape}"
            raise UsageError(f"{port.name} must be {port.dtype} of shape {shape}, not {found}.")
    # A stride is an array's own, where it is a view with padded rows. Otherwise it is the least.
    views = [
        (port.strides, x)
        for port, x in pairs
        if port.strides and x.size and x.strides == tuple(sorted(x.strides, reverse=True))
    ]
    known = solve(
        (pair for steps, x in views for pair in zip(steps, (s // x.itemsize for s in x.strides), strict=True)), known
    )
    for port in (port for port in entry.ports if port.strides):
        dense = (largest(substitute(stride, known)) for stride in dense_strides(port.shape))
        known = solve(zip(port.strides or (), dense, strict=True), known)
    if missing := [size for size in entry.sizes if size not in known]:
        raise UsageError(f"no input tells the size {missing[0]}. Give it with --size, or in Python with sizes=.")
    check_sizes(entry, known)
    return [
        np.array(known[port.size], port.dtype) if port.size and port.size in told else given.pop(0) for port in read
    ]


def _number(port: Port, given: Any) -> NDArray[Any]:
    array, (low, high) = np.asarray(given), port.dtype.limits
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{port.name} must be one number, not {array.dtype} of shape {array.shape}.")
    if not port.dtype.is_float and not (low <= array.item() <= high and array.item() == int(array.item())):
        raise UsageError(f"{port.name} is {port.dtype}, which cannot hold {array.item()}.")
    return array.astype(port.dtype).reshape(())


def stored(port: Port, array: NDArray[Any]) -> bytes:
    """An array as the entry finds it, with dirt between padded rows."""
    if not port.strides:
        return array.tobytes()
    content = bytearray([DIRT]) * port.nbytes
    port.view(content)[...] = array
    return bytes(content)


def port_arguments(entry: Entry, whole: Arrays, zeroed: bool) -> list[Argument]:
    """The entry's shapes are those of this call."""
    given, arguments = iter(whole), []
    for port in entry.ports:
        content = stored(port, next(given)) if port.access != "write" else bytes(port.nbytes) if zeroed else None
        access: Any = "read" if port.access == "read" else "result"
        arguments.append(Argument(port.name, port.nbytes, port.dtype.nbytes(), content, access))
    return arguments


def output_arrays(entry: Entry, results: Sequence[bytes]) -> list[NDArray[Any]]:
    written = [port for port in entry.ports if port.access != "read"]
    return [port.view(content).copy() for port, content in zip(written, results, strict=False)]
