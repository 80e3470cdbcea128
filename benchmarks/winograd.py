"""Prints the rounding error of a float convolution under each of its definitions, against float64."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgec.ops.winograd import winograd_forms
from tests.support.graphs import Net, constant
from tests.support.plans import compiled

SIZE, CHANNELS = 26, 64


def main() -> None:
    print("| Type | Tile | Largest error | Root mean square |\n| --- | --- | ---: | ---: |")
    for dtype in ("float32", "float16"):
        net = Net()
        image = np.maximum(net.rng.normal(size=(1, SIZE, SIZE, CHANNELS)), 0).astype(dtype)
        weights = (net.rng.normal(size=(CHANNELS, 3, 3, CHANNELS)) / 24).astype(dtype)
        graph = net.finish(net.convolve(net.input(image.shape, dtype), constant(weights)))
        windows = sliding_window_view(image.astype(float), (3, 3), (1, 2))
        exact, (node,) = np.einsum("nyxcij,oijc->nyxo", windows, weights.astype(float)), graph.nodes
        for form in (node.operator, *winograd_forms(node.operator, *node.inputs, *node.outputs)):
            library = compiled(replace(graph, nodes=(replace(node, operator=form),)), optimize="size")
            error = (library.run([image])[0] - exact) / np.abs(exact).max()
            tile = "x".join(map(str, getattr(form, "tile", ["direct"])))
            print(f"| {dtype} | {tile} | {np.abs(error).max():.1e} | {np.sqrt(np.mean(error**2)):.1e} |")


if __name__ == "__main__":
    main()
