"""Schedules with one of the default's decisions overruled."""

from edgec.autoschedule.sketch import auto_schedule
from edgec.target import load_target
from edgec.tuning.space import Chooser, Proposal


def without_plain_lanes(program):
    """Keeps a sum of products on its intrinsic, even where ordinary vectors would cost less."""
    return auto_schedule(program, load_target("cortex-a76"), choose=Chooser(Proposal({"use_loops": False})))
