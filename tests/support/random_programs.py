"""Small random programs: pipelines of tensor expressions, and loop nests with recurrences and triangles."""

import math

from edgec import script as T
from edgec import te

MARGIN, SIDE = 20, 60  # every index of a nest is MARGIN plus a small sum of loop variables
TERMS = ["+ {}", "+ {}", "+ {}", "+ {}", "- {}", "+ 2 * {}", "+ {} // 2", "+ {} % 2"]
STORES = [
    "{0} = {1} * 3 + {2}",
    "{0} = {1} - {2} * 5",
    "{0} = {0} + {1}",
    "{0} = T.max({0}, {1})",
    "{0} = {0} * 3 + {1}",
]


def _indented(lines):
    return [f"    {line}" for line in lines]


def _index(rng, variables):
    chosen = rng.sample(variables, min(len(variables), rng.choice([0, 1, 1, 1, 1, 1, 2])))
    return " ".join([str(MARGIN + rng.choice([0, 0, 0, -1, 1, 2])), *(rng.choice(TERMS).format(v) for v in chosen)])


def _element(rng, variables, buffers, affine):
    if not affine and rng.random() < 0.1:
        return f"{rng.choice(buffers)}[{MARGIN} + P[{_index(rng, variables)}], {_index(rng, variables)}]"
    if len(variables) > 1 and rng.random() < 0.6:
        row, column = (f"{MARGIN + rng.choice([0, 0, 0, -1, 1])} + {var}" for var in variables[-2:])
        return f"{rng.choice(buffers)}[{row}, {column}]"
    return f"{rng.choice(buffers)}[{_index(rng, variables)}, {_index(rng, variables)}]"


def _statement(rng, variables, affine):
    target = _element(rng, variables, "AB", affine)
    left, right = (_element(rng, variables, "ABXX", affine) for _ in range(2))
    lines, kind = [rng.choice(STORES).format(target, left, right)], rng.random()
    otherwise = ["else:", *_indented(_statement(rng, variables, affine))] if not affine and rng.random() < 0.3 else []
    if kind < 0.12:
        return [f"if {_index(rng, variables)} <= {_index(rng, variables)}:", *_indented(lines), *otherwise]
    if kind < 0.2 and not affine:
        return [f"if {right} > 0:", *_indented(lines), *otherwise]
    return lines


def _loop(rng, variables, depth, affine, perfect):
    var = "ijk"[len(variables)]
    start, stop = rng.choice([0, 0, 0, 1, -1]), rng.randint(2, 5) if rng.random() < 0.9 else 1
    if variables and rng.random() < 0.35:
        outer = rng.choice(variables)
        start, stop = rng.choice(
            [(0, f"{outer} + 1"), (outer, 5), (0, f"4 - {outer}"), (f"{outer} // 2", f"T.min({outer} + 2, 4)")]
        )
    elif not affine and rng.random() < 0.1:
        stop = f"P[{_index(rng, variables)}]"
    inside, body = [*variables, var], []
    if depth > 1:
        parts = ["loop"] if perfect or rng.random() < 0.6 else rng.sample(["loop", "loop", "statement"], 2)
    else:
        parts = ["statement"] * rng.choice([1, 1, 2])
    for part in parts:
        body += _loop(rng, inside, depth - 1, affine, perfect) if part == "loop" else _statement(rng, inside, affine)
    return [f"for {var} in range({start}, {stop}):", *_indented(body)]


def _with_local_buffer(rng):
    """A temporary that is filled in each step of an outer loop, and perhaps read in the next."""
    size, kind = rng.randint(2, 5), rng.random()
    allocation = f'L = T.alloc_buffer(({size},), "int32")'
    fill = [f"for j in range({size}):", f"    L[j] = {_element(rng, ['i', 'j'], 'ABXX', True)} * 3"]
    if rng.random() < 0.3:
        test = rng.choice(["j < 2", f"X[j, {MARGIN}] > 0"])
        branches = [f"if {test}:", fill[1], "else:", "    L[j] = j"]
        fill[1:] = _indented(["with T.block('L'):", *_indented(branches)] if rng.random() < 0.7 else branches)
    source = rng.choice(["L[j]", "L[j]", f"L[{size - 1} - j]", "L[j] + L[T.max(j - 1, 0)]"])
    use = [f"for j in range({size}):", f"    {_element(rng, ['i', 'j'], 'AB', True)} = {source} + 1"]
    if kind < 0.25:
        return ["i = 1", allocation, *fill, *use]
    if kind < 0.55:
        return ["for i in range(3):", *_indented([allocation, *fill, *use])]
    body = [*fill, *use] if kind < 0.8 else ["if i > 0:", *_indented(use), *fill]
    return [allocation, "for i in range(3):", *_indented(body)]


def _with_explicit_block(rng):
    """A reduction whose init reads memory, in loops that may be triangular, beside a statement that may interfere."""
    total, term = f"A[{MARGIN} + vi, {MARGIN}]", _element(rng, ["vi", "vk"], "BXX", True)
    first = rng.choice(["0", f"B[{MARGIN} + vi, {MARGIN}]", f"A[{MARGIN - 1} + vi, {MARGIN}]"])
    update = rng.choice([f"{total} + {term}", f"{total} * 3 + {term}"])
    block = ["vi = T.axis.spatial(5, i)", "vk = T.axis.reduce(5, k)", "with T.init():", f"    {total} = {first}"]
    block = ["with T.block('S'):", *_indented([*block, f"{total} = {update}"])]
    parts = [[f"for k in range({rng.choice([3, 5, 'i', 'i + 1'])}):", *_indented(block)]]
    parts += [_statement(rng, ["i"], True) for _ in range(rng.choice([0, 0, 1]))]
    return ["for i in range(5):", *_indented(line for part in rng.sample(parts, len(parts)) for line in part)]


def _program(rng, lines):
    promise = rng.choice([None, (0, 4)])
    square = f'T.Buffer(({SIDE}, {SIDE}), "int32")'
    header = f'def nest(A: {square}, B: {square}, X: {square}, P: T.Buffer(({SIDE},), "int32", bounds={promise})):'
    return T.from_source("\n".join([header, *_indented(lines)]))


def random_nests(rng, count=None, affine=False, perfect=False, depth=None):
    if not affine and rng.random() < 0.35:
        return _program(rng, rng.choice([_with_local_buffer, _with_explicit_block])(rng))
    depths = [depth or rng.choice([1, 2, 2, 2, 3]) for _ in range(count or rng.choice([1, 1, 2, 3]))]
    return _program(rng, [line for each in depths for line in _loop(rng, [], each, affine, perfect)])


def _stage(rng, tensors, name):
    x = tensors[-1] if rng.random() < 0.8 else rng.choice(tensors)
    rows, columns = x.shape
    twin = rng.choice([tensor for tensor in tensors if tensor.shape == x.shape])
    reach = rng.randint(1, min(rows, 3))
    k, whole = te.reduce_axis(reach, "k"), te.reduce_axis(columns, "r")
    stride = rng.choice([1, 1, 2])
    windows = (rows - reach) // stride + 1
    if rng.random() < 0.05:
        total = te.compute((), lambda: te.sum(x[k, whole], axis=[k, whole]), name=f"{name}_total")
        return te.compute(x.shape, lambda i, j: x[i, j] - total[()], name=name)
    if rng.random() < 0.06 and rows > 1:
        state = te.placeholder(x.shape, "int32")
        first = te.compute((1, columns), lambda _, j: x[0, j], name=f"{name}_first")
        step = te.compute(x.shape, lambda t, j: state[t - 1, columns - 1 - j] * 3, name=f"{name}_step")
        return te.scan(
            first, te.compute(x.shape, lambda t, j: step[t, j] + x[t, j], name=f"{name}_next"), state, name=name
        )
    definitions = [
        ((rows, 1), lambda i, j: te.argmax(x[i, whole], axis=whole)),
        ((rows, columns), lambda i, j: x[i, j] * 3 + 1),
        ((rows, columns), lambda i, j: x[i, j] * 2 - twin[i, j]),
        ((columns, rows), lambda i, j: x[j, i] + i),
        ((rows, columns), lambda i, j: x[rows - 1 - i, j] - x[i, 0]),
        ((rows + 2, columns), lambda i, j: te.if_then_else(te.all(i >= 1, i <= rows), x[i - 1, j], 7)),
        ((rows + 1, columns), lambda i, j: te.if_then_else(i < rows, x[i, j], 5)),
        ((windows, columns), lambda i, j: x[i * stride, j] - 2 * x[i * stride + reach - 1, j]),
        ((windows, columns), lambda i, j: te.sum(x[i * stride + k, j] * (k + 1), axis=k, init=twin[0, j])),
        ((windows, 1), lambda i, j: te.max(x[i * stride + k, whole], axis=[k, whole])),
        ((rows, rows), lambda i, j: te.sum(x[i, whole] * twin[j, whole], axis=whole)),
        ((rows, rows), lambda i, j: te.sum(x[i, whole] * twin[j, whole], axis=whole)),
        ((rows, 1), lambda i, j: te.prod(x[i, whole], axis=whole)),
        ((rows, columns), lambda i, j: x[x[i, j] % rows, j]),
        ((1, rows * columns), lambda i, j: x[j // columns, j % columns]),
    ]
    return te.compute(*rng.choice([each for each in definitions if math.prod(each[0]) <= 64]), name=name)


def random_pipeline(rng):
    tensors = [te.placeholder((rng.randint(1, 7), rng.randint(1, 6)), "int32", name="X")]
    for name in "ABCD"[: rng.randint(1, 4)]:
        tensors.append(_stage(rng, tensors, name))
    exposed = [tensor for tensor in tensors[1:-1] if rng.random() < 0.1]
    return te.create_prim_func([tensors[0], *exposed, tensors[-1]])


def random_stencils(rng):
    """Stages whose windows overlap along the rows."""

    def stage(x, name):
        reach, stride, before = rng.randint(2, 3), rng.choice([1, 1, 2]), rng.choice([0, 1])
        rows, k = x.shape[0], te.reduce_axis(reach, "k")

        def tap(row, j):
            return te.if_then_else(te.all(row >= 0, row < rows), x[row, j], 7)

        def window(i, j):
            first = i * stride - before
            return (
                te.sum(tap(first + k, j) * (k + 1), axis=k)
                if reduces
                else tap(first, j) - 3 * tap(first + reach - 1, j)
            )

        reduces = rng.random() < 0.5
        return te.compute((max(1, (rows + 2 * before - reach) // stride + 1), x.shape[1]), window, name=name)

    first = last = te.placeholder((rng.randint(8, 16), rng.randint(1, 3)), "int32", name="X")
    for name in "ABC"[: rng.randint(2, 3)]:
        last = stage(last, name)
    return te.create_prim_func([first, last])


def random_program(rng):
    return random_pipeline(rng) if rng.random() < 0.55 else random_nests(rng)
