"""The Python dialect: write a kernel's loops yourself. Import it as `from edgec import script as T`."""

from edgec.ir.printer import to_script
from edgec.ir.structure import structurally_equal
from edgec.lang.dialect import vocabulary as _vocabulary
from edgec.lang.dialect.definitions import from_source, prim_func
from edgec.lang.dialect.vocabulary import *

__all__ = ["from_source", "prim_func", "structurally_equal", "to_script"]
__all__ += _vocabulary.__all__
