"""Tensor expressions: write what each element is, and leave the loops to the schedule."""

from edgec.lang import functions as _functions
from edgec.lang import tensor as _tensor
from edgec.lang import transcendental as _transcendental
from edgec.lang.functions import *
from edgec.lang.scan import scan
from edgec.lang.tensor import *
from edgec.lang.transcendental import *
from edgec.lang.value import Value

indexdiv, indexmod = floordiv, floormod

__all__ = ["Value", "indexdiv", "indexmod", "scan"]
__all__ += _functions.__all__
__all__ += _tensor.__all__
__all__ += _transcendental.__all__
