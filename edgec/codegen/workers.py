"""Compiles LLVM IR in worker processes, so that nothing LLVM does can end the user's."""

from __future__ import annotations

from typing import Any

from edgec.errors import CompileError
from edgec.isa.llvm_text import Printer
from edgec.target import Target, load_target
from edgec.vector_ir.function import Module
from edgec.workers import SHARED

MODULE_SEPARATOR = "\n; ---- next module ----\n"


def _run_llvm(*request: Any) -> Any:
    from edgec.codegen.llvm_worker import compile_modules  # only a worker loads LLVM

    try:
        return compile_modules(*request)
    except RuntimeError as error:
        raise CompileError(f"LLVM rejected a kernel: {str(error).strip()[:600]}") from None


def _compile(llvm_ir: str, target: Target, assembly: bool) -> Any:
    sources, features = llvm_ir.split(MODULE_SEPARATOR), target.isa.llvm_features(target.features)
    return SHARED.run(_run_llvm, sources, target.isa.triple, target.llvm_name, features, assembly)


def compile_object(llvm_ir: str, target: Target) -> bytes:
    """For a GPU it is PTX, which the driver finishes."""
    return compile_assembly(llvm_ir, target).encode() if target.is_gpu else bytes(_compile(llvm_ir, target, False))


def compile_for_host(module: Module, host: str) -> bytes:
    """Scalar code that any Linux machine of that kind runs."""
    if host == "aarch64":
        core = load_target("cortex-a53")
        return compile_object(core.isa.print(module), core)
    text = Printer(lambda *_: None, 'nounwind uwtable "no-builtins"').module(module)
    return bytes(SHARED.run(_run_llvm, [text], f"{host}-unknown-linux-gnu", "", "", False))


def compile_assembly(llvm_ir: str, target: Target) -> str:
    return str(_compile(llvm_ir, target, assembly=True))
