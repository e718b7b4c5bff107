"""The value types and helpers that programs import from `pymoose.computation`."""

from pymoose import value_types as types
from pymoose.legacy.computation import utils

__all__ = ["types", "utils"]
