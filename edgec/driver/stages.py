"""Each kernel as text at each stage: the program, its trace, the scheduled program, LLVM IR and assembly."""

from __future__ import annotations

import json
import os
from concurrent.futures import ThreadPoolExecutor

from edgec.codegen.workers import compile_assembly
from edgec.driver.options import Options
from edgec.driver.pipeline import Compilation
from edgec.ir.printer import to_script
from edgec.package.signature import NOTICE


def assemblies(compilation: Compilation, options: Options) -> list[str]:
    """One for each unit."""
    texts: list[str] = []
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for text in pool.map(lambda unit: compile_assembly(unit.kernel.llvm_ir, options.target), compilation.units):
            texts.append(text)
            options.progress("Writing assembly", len(texts), len(compilation.units))
    return texts


def stage_files(compilation: Compilation, options: Options) -> dict[str, bytes]:
    files = {}
    for unit, assembly in zip(compilation.units, assemblies(compilation, options), strict=True):
        texts = {
            "py": f"# {NOTICE}\n{to_script(unit.program)}",
            "trace.json": json.dumps(unit.schedule.trace.to_json()) + "\n",
            "scheduled.py": f"# {NOTICE}\n{to_script(unit.scheduled)}",
            "ll": f"; {NOTICE}\n{unit.kernel.llvm_ir}",
            "s": f"// {NOTICE}\n{assembly}",
        }
        for suffix, text in texts.items():
            files[f"{options.name}_emit/{unit.kernel.symbol}.{suffix}"] = text.encode()
    return files
