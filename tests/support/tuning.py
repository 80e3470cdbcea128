"""Small search spaces for tests of the tuner, and a board whose clock is made up."""

import random
from pathlib import Path

import edgec
from edgec.devices.emulator import Emulator
from edgec.devices.measurement import Timing
from edgec.records.file import read

# Its first choices give scalar code, so tuning always has something to win.
SAMPLED_FILE = """
import edgec
from edgec import te

x = te.placeholder((192,), "int32", name="x")
scale = te.create_prim_func([x, te.compute((192,), lambda i: x[i] * 3, name="y")])
sch = edgec.Schedule(scale)
unrolled = sch.sample_categorical([1, 2, 3, 4, 6, 12], decision=0)
lanes = sch.sample_categorical([1, 2, 4, 8, 16], decision=0)
_, middle, inner = sch.split(sch.get_loops("y")[0], [None, unrolled, lanes])
sch.unroll(middle)
sch.vectorize(inner)
"""


def sampled_schedule() -> edgec.Schedule:
    exec(SAMPLED_FILE, names := {})
    return names["sch"]


def sampled_file(folder: Path) -> Path:
    (folder / "scale.py").write_text(SAMPLED_FILE)
    return folder / "scale.py"


def recorded(path: Path, kind: str):
    return [record for record in read(path).records if record.kind == kind] if path.exists() else []


class PretendBoard(Emulator):
    """Passes for real hardware. `distort(seconds, is_first_sight)` bends its timings."""

    emulated = False
    estimates = False

    def __init__(self, name, hertz=1e9, distort=lambda seconds, is_first_sight: seconds):
        super().__init__("cortex-a76", name=name)
        self.hertz, self.distort, self.timed = hertz, distort, []
        self._noise = random.Random(name)

    def cost(self, invocation, entry, layers):
        outcome, estimate, _ = super().cost(invocation, entry, layers)
        code = estimate.instructions, estimate.value
        seconds = self.distort(estimate.value / self.hertz, code not in self.timed)
        self.timed.append(code)
        return outcome, Timing(seconds * self._noise.uniform(0.999, 1.001), 0, 1), ()
