"""Compiles the MiniLM sentence encoder, in float and quantised, and compares each with ONNX Runtime.

    python -m benchmarks.minilm [--folder FOLDER] [--target CORE] [--length 16]

The files come from Hugging Face through huggingface_hub, into its cache, unless FOLDER holds them.
"""

import argparse
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Event, Thread

import numpy as np
import psutil

import edgec
from tests.support.onnx_models import onnx_runtime

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model.onnx", "onnx/model_quantized.onnx")
START, END, WORDS = 101, 102, (1996, 30000)  # in BERT's vocabulary
SENTENCES = 3


def family() -> list[psutil.Process]:
    """This process and LLVM's workers."""
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def watch_memory(samples: list[int], stop: Event) -> None:
    while not stop.wait(0.05):
        try:
            samples.append(sum(process.memory_info().rss for process in family()))
        except psutil.NoSuchProcess:
            continue


def sentence(rng: np.random.Generator, length: int) -> dict[str, np.ndarray]:
    """Random words, then padding."""
    used, ids = rng.integers(length // 2, length, endpoint=True), np.zeros((1, length), np.int64)
    ids[0, :used] = [START, *rng.integers(*WORDS, used - 2), END]
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def measure(path: Path, target: str, length: int) -> str:
    samples, stop = [0], Event()
    Thread(target=watch_memory, args=(samples, stop), daemon=True).start()
    start = time.perf_counter()
    library = edgec.compile(path, target=target, shapes={"input_ids": (1, length)})
    wall, cpu = time.perf_counter() - start, sum(sum(process.cpu_times()[:4]) for process in family())
    stop.set()
    rng, cosines = np.random.default_rng(0), []
    for _ in range(SENTENCES):
        feed = sentence(rng, length)
        ours, theirs = (
            each[0].ravel().astype(float) for each in (library.run(*feed.values()), onnx_runtime(path, feed))
        )
        cosines.append(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    sdot = "yes" if re.search(r"\bsdot\b", library.assembly) else "no"
    return f"| `{path.name}` | {wall:.0f} s | {cpu:.0f} s | {max(samples) / 1e9:.2f} GB | {sdot} | {min(cosines):.6f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="holds " + " and ".join(FILES))
    parser.add_argument("--target", default="cortex-a76")
    parser.add_argument("--length", type=int, default=16, help="of the sequence")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if options.folder:
        paths = [options.folder / name for name in FILES]
    else:
        from huggingface_hub import hf_hub_download

        paths = [Path(hf_hub_download(REPOSITORY, name)) for name in FILES]
    print("| File | Wall time | CPU time | Memory | `sdot` | Least cosine |\n| --- | ---: | ---: | ---: | --- | ---: |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for path in paths:
            print(pool.submit(measure, path, options.target, options.length).result(), flush=True)


if __name__ == "__main__":
    main()
