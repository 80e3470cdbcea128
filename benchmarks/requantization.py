"""Counts the sequences that requantise the layers of 8-bit models, and the CPU time that finding them takes.

python benchmarks/requantization.py MODEL...
"""

import sys
import time
from collections import Counter
from pathlib import Path

from edgec.graph.program import define_program
from edgec.importers import load_model
from edgec.ir.printer import to_script

LABELS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MEAN")
SEQUENCES = ("`uzp1`", "`shrn`", "`srshl`", "`ssra`", "Reference")


def sequence_of(script: str) -> str:
    if "float64" in script or "left_shift" in script or script.count("mul_high") > 1:
        return "Reference"
    if "rounding_shr" in script:
        return "`ssra`" if ">> 31" in script else "`srshl`"
    before_narrowing = script[script.index("mul_high") :].split("int16")[0]
    return "`shrn`" if ">>" in before_narrowing else "`uzp1`"


def main() -> None:
    print(f"| Model | {' | '.join(SEQUENCES)} | Seconds |\n| --- |{' ---: |' * (len(SEQUENCES) + 1)}")
    for path in map(Path, sys.argv[1:]):
        nodes = [
            node for node in load_model(path).nodes if node.label in LABELS and node.operator.pattern != "injective"
        ]
        start = time.process_time()
        programs = [define_program([node], node.outputs)[0] for node in nodes]
        seconds = time.process_time() - start
        counts = Counter(sequence_of(to_script(program)) for program in programs)
        print(f"| `{path.stem}` | {' | '.join(str(counts[each]) for each in SEQUENCES)} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
