"""A stack of LSTM layers. A cell needs the one below it and the one before it, so neither loop is parallel, but the
cells on each diagonal are. Skewing makes the diagonal a loop.
"""

import numpy as np

import edgec
from edgec import script as T

LAYERS, STEPS, WIDTH = 4, 7, 16


@T.prim_func
def lstm(
    X: T.Buffer((STEPS, WIDTH), "float32"),
    W: T.Buffer((LAYERS, 2, WIDTH, 4 * WIDTH), "float32"),  # for the input, then for the state
    bias: T.Buffer((LAYERS, 4 * WIDTH), "float32"),
    Y: T.Buffer((STEPS, WIDTH), "float32"),
):
    H = T.alloc_buffer((LAYERS + 1, STEPS + 1, WIDTH))  # row 0 is the input, and column 0 the first state
    C = T.alloc_buffer((LAYERS, WIDTH))
    for t, i in T.grid(STEPS, WIDTH):
        H[0, t + 1, i] = X[t, i]
    for layer, i in T.grid(LAYERS, WIDTH):
        H[layer + 1, 0, i] = 0
        C[layer, i] = 0
    for layer, t in T.grid(LAYERS, STEPS):
        with T.block("cell"):
            gates = T.alloc_buffer((4 * WIDTH,), scope="register")
            for g in T.vectorized(4 * WIDTH):
                gates[g] = bias[layer, g]
            for k in range(WIDTH):
                for g in T.vectorized(4 * WIDTH):
                    gates[g] += H[layer, t + 1, k] * W[layer, 0, k, g] + H[layer + 1, t, k] * W[layer, 1, k, g]
            for i in T.vectorized(WIDTH):
                kept = T.sigmoid(gates[WIDTH + i]) * C[layer, i]
                C[layer, i] = kept + T.sigmoid(gates[i]) * T.tanh(gates[2 * WIDTH + i])
                H[layer + 1, t + 1, i] = T.sigmoid(gates[3 * WIDTH + i]) * T.tanh(C[layer, i])
    for t, i in T.grid(STEPS, WIDTH):
        Y[t, i] = H[LAYERS, t + 1, i]


schedule = edgec.Schedule(lstm)
layer, t = schedule.get_loops("cell")
layer, diagonal = schedule.skew(layer, t, factor=1)
schedule.reorder(diagonal, layer)
schedule.parallel(layer)


def reference(x, weights, biases):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    for (for_input, for_state), bias in zip(weights, biases, strict=True):
        h = c = np.zeros(WIDTH)
        outputs = []
        for step in x:
            admit, keep, candidate, emit = np.split(step @ for_input + h @ for_state + bias, 4)
            c = sigmoid(keep) * c + sigmoid(admit) * np.tanh(candidate)
            h = sigmoid(emit) * np.tanh(c)
            outputs.append(h)
        x = np.array(outputs)
    return x


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.5, buffer.shape).astype("float32") for buffer in lstm.params[:3]]
    library = edgec.build(schedule, target="cortex-a76", threads=4)
    (y,) = library.run(*inputs, parallel=True)

    np.testing.assert_allclose(y, reference(*inputs), atol=1e-5)
    print("the wavefront equals NumPy's LSTM")
