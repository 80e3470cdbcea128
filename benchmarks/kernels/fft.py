"""A 256-point radix-2 Stockham FFT on split real and imaginary parts: one tensor expression for each pass."""

import numpy as np

from edgec import te

N = 256
RE, IM = (te.placeholder((N,), "float32", name=name) for name in ("RE", "IM"))


def _pass(re, im, span):
    w = np.exp(-1j * np.pi * np.arange(span) / span)
    wr, wi = (
        te.constant(w.real.astype("float32"), name=f"wr{span}"),
        te.constant(w.imag.astype("float32"), name=f"wi{span}"),
    )

    def butterfly(i):
        k = i % span
        j = i // (2 * span) * span + k
        tr = re[j + N // 2] * wr[k] - im[j + N // 2] * wi[k]
        ti = re[j + N // 2] * wi[k] + im[j + N // 2] * wr[k]
        is_low = i % (2 * span) < span
        return te.if_then_else(is_low, re[j] + tr, re[j] - tr), te.if_then_else(is_low, im[j] + ti, im[j] - ti)

    return te.compute((N,), butterfly, name=f"pass{span}")


_parts = RE, IM
for _stage in range(8):
    _parts = _pass(*_parts, 1 << _stage)
kernel = te.create_prim_func([RE, IM, *_parts])


def inputs(rng):
    return tuple(rng.standard_normal((2, N), "float32"))


def reference(re, im):
    z = np.fft.fft(re + 1j * im)
    return z.real, z.imag
