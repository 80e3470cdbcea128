"""The archive, as binutils reads it, and the contract on its objects."""

from dataclasses import replace

import pytest

from edgec.errors import CompileError, UsageError
from edgec.ir.binary import ObjectFile
from edgec.package.archive import write_archive
from edgec.package.contract import checked_members
from tests.support.c_binary import c_binary, c_object
from tests.support.firmware import call, emulate, link_c
from tests.support.needs import need_tool

RUN = "int k_run(void *workspace) { return 0; }"


@pytest.fixture(autouse=True)
def compiler():
    need_tool("aarch64-linux-gnu-gcc")


def test_binutils_reads_every_member_and_the_index(tmp_path):
    binary = c_binary(
        ["int k_add(int); int k_run(void) { return k_add(4); }", "int k_add(int x) { return x + 3; }"], []
    )
    odd = ObjectFile(
        "a long name/with spaces and more than 16 letters.o", c_object("int k_x(void) {return 1;}").content + b"\0"
    )
    binary = replace(binary, objects=(odd, *binary.objects))
    archive = tmp_path / "libk.a"
    archive.write_bytes(write_archive(checked_members(binary)))

    names = call("aarch64-linux-gnu-ar", "t", archive).split()
    call("aarch64-linux-gnu-ar", "x", archive, cwd=tmp_path)
    assert [(tmp_path / name).read_bytes() for name in names] == [file.content for file in binary.objects]
    index = call("aarch64-linux-gnu-nm", "--print-armap", archive)
    assert all(f"{symbol} in {name}\n" in index for symbol, name in zip(["k_x", "k_run", "k_add"], names, strict=True))
    emulate(link_c(tmp_path, "int k_run(void); int main(void) { return k_run(); }"), status=7)


BREACHES = {
    "needs memcpy": "void *memcpy(void *, void *, unsigned long); void k_f(void *a, long n) { memcpy(a, 0, n); }",
    "writable data in .bss": "static int count; int k_f(void) { return ++count; }",
    "writable data in .data": "int k_count = 1;",
    "writable data in k_count": "__attribute__((common)) int k_count;",
    "absolute address": '__asm__(".section .rodata\\n.quad k_run");',
    "defines k_run, as another": RUN,
}


@pytest.mark.parametrize("message", BREACHES)
@pytest.mark.parametrize(("from_user", "error"), [(False, CompileError), (True, UsageError)])
def test_a_breach_is_refused(message, from_user, error):
    binary = c_binary(RUN, [])
    culprit = replace(c_object(BREACHES[message]), name="culprit.o", from_user=from_user)
    with pytest.raises(error, match=f"culprit.o .*{message}"):
        checked_members(replace(binary, objects=(*binary.objects, culprit)))


def test_only_a_users_object_may_lack_the_prefix():
    binary = c_binary([RUN, "int helper(void) { return 1; }"], [])
    with pytest.raises(CompileError, match="helper, which lacks the prefix k_"):
        checked_members(binary)
    own, users = binary.objects
    assert checked_members(replace(binary, objects=(own, replace(users, from_user=True))))[1].defined == ("helper",)


def test_what_the_header_declares_must_be_defined():
    with pytest.raises(CompileError, match="no object defines k_reset, k_run_parallel"):
        checked_members(c_binary(RUN, [], state_bytes=4, threads=2))


@pytest.mark.parametrize("length", [0, 3, 40, 200])
def test_a_cut_off_object_is_refused(length):
    binary = c_binary(RUN, [])
    cut = ObjectFile("cut.o", binary.objects[0].content[:length], from_user=True)
    with pytest.raises(UsageError, match=r"cut\.o is not a whole ELF object"):
        checked_members(replace(binary, objects=(cut,)))
