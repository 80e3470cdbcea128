"""The share of the Cortex-A76's peak after each step of examples/kernels/matmul.py, by the ruler's estimate."""

import runpy
from pathlib import Path

from ruler.libraries import measure_library

import edgec

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/kernels/matmul.py"
PEAK = 32  # multiply-accumulates in a cycle: two sdot of 16 each

if __name__ == "__main__":
    example = runpy.run_path(str(EXAMPLE))
    macs = example["M"] * example["N"] * example["K"]
    schedules = {
        "as written": edgec.Schedule(example["matmul"]),
        "tiled, B packed, on sdot": example["scheduled"](registers=False, vector_loads=False),
        "and the tile in registers": example["scheduled"](vector_loads=False),
        "and A loaded as vectors": example["scheduled"](),
    }
    print("| Schedule | Estimated cycles | Share of peak |\n| --- | --- | --- |")
    for name, schedule in schedules.items():
        cost = measure_library(edgec.build(schedule, target="cortex-a76", name="net")).cycles
        print(f"| {name} | {cost:,.0f} | {macs / PEAK / cost:.0%} |")
