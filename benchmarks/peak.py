"""Prints the share of a core's peak that int8 kernels reach, written as a user would and scheduled by default.

Two are the TensorIR paper's cases, with constant weights and a requantised result. Cycles are estimates.
"""

import argparse
from collections.abc import Callable

import numpy as np
from ruler.libraries import measure_library
from ruler.timing import CORES

import edgec
from edgec import te
from edgec.target import load_target

RNG = np.random.default_rng(0)
CHOSEN_SIZE = 200


def weights(*shape: int) -> te.Tensor:
    return te.constant(RNG.integers(-127, 128, shape, np.int8), "weights", bounds=(-127, 127))


def requantized(shape: tuple[int, ...], sums: Callable[..., te.Value]) -> te.Tensor:
    """A bias and a fixed-point multiplier for each channel, a rounding shift, and saturation."""
    bias = te.constant(RNG.integers(-9999, 9999, shape[-1], np.int32), "bias")
    multiplier = te.constant(RNG.integers(1 << 30, 1 << 31, shape[-1], np.int32), "multiplier")
    total = te.compute(shape, sums, name="total")

    def element(*at: te.Value) -> te.Value:
        scaled = te.rounding_mul_high(total[at] + bias[at[-1]], multiplier[at[-1]])
        return te.sat_cast(te.rounding_shr(scaled, 10), "int8")

    return te.compute(shape, element, name="result")


def matmul(size: int = 1024) -> tuple[list[te.Tensor], int]:
    a, b, k = te.placeholder((size, size), "int8", name="a"), weights(size, size), te.reduce_axis(size)
    c = requantized((size, size), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k))
    return [a, c], size**3


def convolution(size: int = 56, channels: int = 64) -> tuple[list[te.Tensor], int]:
    image, kernel = te.placeholder((size, size, channels), "int8", name="image"), weights(3, 3, channels, channels)
    dy, dx, c = te.reduce_axis(3, "dy"), te.reduce_axis(3, "dx"), te.reduce_axis(channels, "c")
    padded = te.compute(
        (size + 2, size + 2, channels),
        lambda y, x, c: te.if_then_else(te.all(y >= 1, y <= size, x >= 1, x <= size), image[y - 1, x - 1, c], 0),
        name="padded",
    )

    def sums(y: te.Value, x: te.Value, o: te.Value) -> te.Value:
        return te.sum(
            padded[y + dy, x + dx, c].astype("int32") * kernel[dy, dx, c, o].astype("int32"), axis=[dy, dx, c]
        )

    return [image, requantized(image.shape, sums)], 9 * (size * channels) ** 2


def open_matmul() -> tuple[list[te.Tensor], int]:
    m, n, depth = (te.var(name, max=CHOSEN_SIZE) for name in ("m", "n", "depth"))
    a, b = te.placeholder((m, depth), "int8", name="a"), te.placeholder((depth, n), "int8", name="b")
    k = te.reduce_axis(depth)
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k))
    return [a, b, c], CHOSEN_SIZE**3


CASES = {
    "1024x1024x1024 matmul": matmul,
    "3x3 convolution of 56x56x64 to 64": convolution,
    f"matmul whose call gives both matrices and three sizes of {CHOSEN_SIZE}": open_matmul,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=CORES, default="cortex-a76")
    core = parser.parse_args().target
    peak = load_target(core).peak_macs["int8"]
    print(f"| Kernel on {core} | Estimated cycles | Share of peak | L1D misses |\n| --- | ---: | ---: | ---: |")
    for name, define in CASES.items():
        tensors, macs = define()
        cost = measure_library(edgec.build(te.create_prim_func(tensors), core, name="net"), CHOSEN_SIZE)
        print(f"| {name} | {cost.cycles:,} | {macs / peak / cost.cycles:.1%} | {cost.l1d_misses:,} |", flush=True)


if __name__ == "__main__":
    main()
