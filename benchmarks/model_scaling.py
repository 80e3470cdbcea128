"""Prints how the CPU time of a compile grows with ten times the layers, branches or weights, and its peak memory.

Given model files, it prints the CPU time of each instead.
Each model is compiled in a process of its own. The time includes LLVM's workers and leaves out Python's start.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import edgec


def write_chain(path: Path, widths: list[int]) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    for index, shape in enumerate(pairwise(widths)):
        weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), f"w{index}"))
        nodes.append(helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"y{index}"]))
        nodes.append(helper.make_node("Relu", [f"y{index}"], [f"x{index + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{index}", onnx.TensorProto.FLOAT, (4, widths[index]))
        for index in (0, len(widths) - 1)
    )
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights)), path)


def write_branches(path: Path, count: int) -> None:
    """Convolutions of one image, joined along their channels and then read by another."""
    rng, names = np.random.default_rng(0), [f"y{index}" for index in range(count)]
    shapes = {**{f"w{name}": (4, 8, 1, 1) for name in names}, "w": (8, 4 * count, 1, 1)}
    weights = [numpy_helper.from_array(rng.standard_normal(shape, np.float32), name) for name, shape in shapes.items()]
    nodes = [helper.make_node("Conv", ["x", f"w{name}"], [name]) for name in names]
    nodes += [helper.make_node("Concat", names, ["all"], axis=1), helper.make_node("Conv", ["all", "w"], ["z"])]
    x, z = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 8, 8, 8)) for name in "xz")
    onnx.save(helper.make_model(helper.make_graph(nodes, "branches", [x], [z], weights)), path)


# A writer of models, and its argument for a small one and for a large one.
CASES = {
    "layers, all alike": (write_chain, [64] * 201, [64] * 2001),
    "layers, all different": (
        write_chain,
        [32 + 8 * (n % 11) for n in range(11)],
        [32 + 8 * (n * (n // 11 + 1) % 11) for n in range(101)],
    ),
    "branches": (write_branches, 100, 1000),
    "weights": (write_chain, [768, 768, 768, 768], [2432, 2432, 2432, 2432]),
}


def peak_megabytes(model: Path, core: str) -> float:
    """Of the largest process of `edgec compile`."""
    command = [sys.executable, "-m", "edgec", "compile", model, "--target", core, "-o", model.parent]
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, "XDG_CACHE_HOME": str(model.parent)})
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def cpu_seconds() -> float:
    running = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + running


def compile_seconds(warm_up: Path, model: Path, core: str) -> float:
    edgec.compile(warm_up, core)
    start = cpu_seconds()
    edgec.compile(model, core)
    return cpu_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cortex-a76")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("models", nargs="*", type=Path)
    args = parser.parse_args()
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        warm_up, model = Path(folder, "warm_up.onnx"), Path(folder, "chain.onnx")
        write_chain(warm_up, [16, 16])
        for path in args.models:
            print(f"{path.name}: {pool.submit(compile_seconds, warm_up, path, args.target).result():.1f} CPU seconds")
        if args.models:
            return
        print("| Ten times the | CPU seconds before | After | Growth |\n| --- | ---: | ---: | ---: |")
        for name in args.cases:
            (write, *sizes), seconds = CASES[name], []
            for size in sizes:
                write(model, size)
                seconds.append(pool.submit(compile_seconds, warm_up, model, args.target).result())
            print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f} |", flush=True)
        pool.submit(write_chain, model, [5000, 5000]).result()
        print(f"A float layer of 100 MB compiles in {pool.submit(peak_megabytes, model, args.target).result():.0f} MB.")


if __name__ == "__main__":
    main()
