import threading

import pytest

from edgec.devices.connect import open_pool
from edgec.devices.faults import BoardLost, CodeFault
from edgec.errors import UsageError


def fail(error):
    def work(device):
        raise error

    return work


def test_work_goes_to_whichever_board_is_free():
    release = threading.Event()
    with open_pool(["rpi5", "cm5"]) as pool:
        slow = pool.submit(lambda device: release.wait() and device.name)
        quick = {pool.submit(lambda device: device.name).result() for _ in range(5)}
        release.set()
        assert len(quick) == 1 and slow.result() not in quick


def test_a_fault_of_the_code_costs_no_board():
    with open_pool(["rpi5"]) as pool:
        assert isinstance(pool.submit(fail(CodeFault("crashed"))).exception(), CodeFault)
        assert pool.submit(lambda device: device.name).result() == "rpi5"


def test_work_fails_when_no_board_is_left():
    with open_pool(["rpi5", "cm5"]) as pool:
        for work in (fail(BoardLost("Gone.")), lambda device: None):
            with pytest.raises(BoardLost, match=r"no board is left: Gone\. Gone\."):
                pool.submit(work).result()


def test_boards_of_different_cores_are_refused():
    with pytest.raises(UsageError, match="cannot be compared"):
        open_pool(["rpi5", "rpi4"])
