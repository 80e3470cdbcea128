"""Prints how the CPU time of a compile grows with ten times the layers, and with ten times the weights.

Given model files, it prints the CPU time of each instead.
Each model is compiled in a process of its own. The time includes LLVM's workers and leaves out Python's start.
"""

import argparse
import resource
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

# The widths of a chain of dense layers, small and then large.
CASES = {
    "layers, all alike": ([64] * 201, [64] * 2001),
    "layers, all different": (
        [32 + 8 * (n % 11) for n in range(11)],
        [32 + 8 * (n * (n // 11 + 1) % 11) for n in range(101)],
    ),
    "weights": ([768, 768, 768, 768], [2432, 2432, 2432, 2432]),
}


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
        for name, sizes in CASES.items():
            seconds = []
            for widths in sizes:
                write_chain(model, widths)
                seconds.append(pool.submit(compile_seconds, warm_up, model, args.target).result())
            print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
