"""Asks LLVM for what `-mbranch-protection=standard -fasynchronous-unwind-tables` gives, in a user's module too.

Cores that lack BTI and PAC run the added instructions as nops.
"""

from __future__ import annotations

import re

_ATTRIBUTES = 'uwtable "branch-target-enforcement" "sign-return-address"="non-leaf" "guarded-control-stack"'
# These give the object the note by which a linker knows that every function in it has the attributes.
_MODULE_FLAGS = """
!llvm.module.flags = !{!9000001, !9000002, !9000003}
!9000001 = !{i32 8, !"branch-target-enforcement", i32 2}
!9000002 = !{i32 8, !"sign-return-address", i32 2}
!9000003 = !{i32 8, !"guarded-control-stack", i32 2}
"""
_PARAMETERS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # as deep as `initializes((0, 4))`
_DEFINITION = re.compile(rf"^[ \t]*define\b[^@]*@[^(]*{_PARAMETERS}(?:\s+(?:local_)?unnamed_addr)?", re.MULTILINE)


def hardened(llvm_ir: str) -> str:
    if '!"branch-target-enforcement"' in llvm_ir:  # from clang, which has made its own choice
        return llvm_ir
    return _DEFINITION.sub(rf"\g<0> {_ATTRIBUTES} ", llvm_ir) + _MODULE_FLAGS
