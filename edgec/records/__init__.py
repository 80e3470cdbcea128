"""The file of tuning records."""

from edgec.records.index import Curve, Records, key_of

__all__ = ["Curve", "Records", "key_of"]
