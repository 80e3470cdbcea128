"""The translations, a module for each family. Importing this package fills `table.TRANSLATIONS`."""

from edgec.importers.onnx.operators import (
    arithmetic,
    constants,
    indexing,
    integer_products,
    movement,
    pooling,
    products,
    qlinear,
    quantizers,
    recurrent,
    reductions,
    resize,
)

__all__ = [
    "arithmetic",
    "constants",
    "indexing",
    "integer_products",
    "movement",
    "pooling",
    "products",
    "qlinear",
    "quantizers",
    "recurrent",
    "reductions",
    "resize",
]
