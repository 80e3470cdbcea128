"""Harris corner response in float32: gradients, their products, 3x3 sums, then det - 0.04 trace^2."""

from edgec import te

H, W = 32, 128
I = te.placeholder((H + 4, W + 4), "float32", name="I")
_big = (H + 2, W + 2)
Ix = te.compute(
    _big,
    lambda y, x: (
        (I[y, x + 2] - I[y, x] + 2 * (I[y + 1, x + 2] - I[y + 1, x]) + I[y + 2, x + 2] - I[y + 2, x]) * (1 / 12)
    ),
    name="Ix",
)
Iy = te.compute(
    _big,
    lambda y, x: (
        (I[y + 2, x] - I[y, x] + 2 * (I[y + 2, x + 1] - I[y, x + 1]) + I[y + 2, x + 2] - I[y, x + 2]) * (1 / 12)
    ),
    name="Iy",
)


def _window(A, B, name):
    product = te.compute(_big, lambda y, x: A[y, x] * B[y, x], name="I" + name)
    return te.compute(
        (H, W), lambda y, x: sum(product[y + a, x + b] for a in range(3) for b in range(3)), name="S" + name
    )


Sxx, Syy, Sxy = _window(Ix, Ix, "xx"), _window(Iy, Iy, "yy"), _window(Ix, Iy, "xy")
R = te.compute(
    (H, W),
    lambda y, x: (
        Sxx[y, x] * Syy[y, x] - Sxy[y, x] * Sxy[y, x] - 0.04 * (Sxx[y, x] + Syy[y, x]) * (Sxx[y, x] + Syy[y, x])
    ),
    name="R",
)
kernel = te.create_prim_func([I, R])


def inputs(rng):
    return (rng.random(I.shape, "float32"),)


def reference(i):
    dx, dy = i[:, 2:] - i[:, :-2], i[2:] - i[:-2]
    ix, iy = (dx[:-2] + 2 * dx[1:-1] + dx[2:]) / 12, (dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]) / 12
    xx, yy, xy = (sum(p[a : a + H, b : b + W] for a in range(3) for b in range(3)) for p in (ix * ix, iy * iy, ix * iy))
    return (xx * yy - xy * xy - 0.04 * (xx + yy) ** 2,)
