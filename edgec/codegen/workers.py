"""Compiles LLVM IR in worker processes, so that nothing LLVM does can end the user's."""

from __future__ import annotations

from typing import Any

from edgec.errors import CompileError
from edgec.target import Target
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
    return SHARED.run(_run_llvm, sources, target.name, features, assembly)


def compile_object(llvm_ir: str, target: Target) -> bytes:
    return bytes(_compile(llvm_ir, target, assembly=False))


def compile_assembly(llvm_ir: str, target: Target) -> str:
    return str(_compile(llvm_ir, target, assembly=True))
