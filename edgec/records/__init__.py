"""The file of tuning records."""

from edgec.records.index import Curve, Records

__all__ = ["Curve", "Records"]
