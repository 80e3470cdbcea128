"""Asks LLVM's disassembler which instructions a set of CPU features allows."""

import io
import os
import re
import shutil
import subprocess

import numpy as np
from elftools.elf.elffile import ELFFile

from tests.support.needs import need_tool

_NAMES = ("llvm-mc", "llvm-mc-22")


def has_disassembler() -> bool:
    """Under CI=true it must be there."""
    return os.environ.get("CI") == "true" or any(map(shutil.which, _NAMES))


def code_words(content: bytes) -> set[int]:
    sections = [section for section in ELFFile(io.BytesIO(content)).iter_sections() if section.name.startswith(".text")]
    return {word for section in sections for word in np.frombuffer(section.data(), "<u4").tolist()}


def allowed_words(words, features) -> set[int]:
    words = list(words)
    lines = "".join("[" + " ".join(map(hex, word.to_bytes(4, "little"))) + "]\n" for word in words)
    switches = ",".join(f"+{feature}" for feature in features)
    command = [need_tool(*_NAMES), "--disassemble", "-triple=aarch64", f"-mattr={switches}"]
    done = subprocess.run(command, input=lines, text=True, capture_output=True)
    refused = re.findall(r"^<stdin>:(\d+):\d+: warning: invalid instruction", done.stderr, re.MULTILINE)
    assert done.returncode == 0 or refused, done.stderr
    return set(words) - {words[int(line) - 1] for line in refused}
