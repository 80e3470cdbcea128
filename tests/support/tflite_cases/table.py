"""The table of makers, and the random choices that they share."""

from __future__ import annotations

import zlib
from functools import partial

from tests.support.tflite_models import BYTES, TfliteNet

REAL = ("float32", *BYTES)
WIDE = (*REAL, "int16")
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 15, 16, 17, 19, 23, 24, 31, 32, 33, 37, 48)
MAKERS = {}  # (label, type) -> function of a net and the type; "hybrid" is int8 weights under float activations


def makes(labels, types=WIDE):
    def register(maker):
        for label in labels.split():
            MAKERS.update({(label, dtype): partial(maker, label=label, dtype=dtype) for dtype in types})
        return maker

    return register


def add_case(net, label, dtype):
    MAKERS[label, dtype](net)
    return net


def case(label, dtype, seed):
    return add_case(TfliteNet([seed, zlib.crc32(f"{label} {dtype}".encode())]), label, dtype)


def shape_of(net, least=1, most=4):
    return [net.integer(1, 5) for _ in range(net.integer(least, most) - 1)] + [net.pick(*SIZES)]


def any_axis(net, rank):
    return net.integer(-rank, rank - 1)


def moved(net, dtype, shape):
    """An input, and a maker of outputs with its quantisation."""
    encoding = net.encoding(dtype)
    return net.input(shape, dtype, encoding), partial(net.output, dtype, encoding)
