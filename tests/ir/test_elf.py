"""The reader of sections agrees with pyelftools."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_SH_TYPE_AARCH64

from edgec.ir import elf
from edgec.target import load_target
from tests.support.schedules import link_program, matmul


@pytest.fixture(scope="module")
def objects():
    binary = link_program(matmul(3, 4, 5).program, load_target("cortex-a76"), "product")
    return [file.content for file in binary.objects]


def test_sections(objects):
    for content in objects:
        assert elf.is_aarch64_object(content)
        for own, other in zip(elf.sections(content), ELFFile(io.BytesIO(content)).iter_sections(), strict=True):
            numbers = (other[f"sh_{name}"] for name in ("flags", "size", "link", "info", "addralign"))
            assert own == (other.name, ENUM_SH_TYPE_AARCH64[other["sh_type"]], *numbers, other.data())


def test_an_object_that_is_cut_short_is_refused(objects):
    for length in range(0, len(objects[0]), 37):
        with pytest.raises(elf.DAMAGE):
            elf.sections(objects[0][:length])


def test_the_first_section_may_hold_the_count_and_the_place_of_the_names(objects):
    content = bytearray(objects[0])
    table, count, names_at = struct.unpack_from("<Q12xHH", content, 40)
    struct.pack_into("<HH", content, 60, 0, 0xFFFF)
    struct.pack_into("<QI", content, table + 32, count, names_at)
    assert elf.sections(bytes(content))[1:] == elf.sections(objects[0])[1:]
