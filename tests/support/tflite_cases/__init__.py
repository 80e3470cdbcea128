"""For each TFLite operator and type, a maker of random single-operator models."""

from tests.support.tflite_cases import arithmetic, audio, detection, layers, movement, state
from tests.support.tflite_cases.table import MAKERS, add_case, case

__all__ = ["MAKERS", "add_case", "arithmetic", "audio", "case", "detection", "layers", "movement", "state"]
