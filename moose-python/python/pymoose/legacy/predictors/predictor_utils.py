"""The types that predictors use unless told otherwise."""

from pymoose.dtypes import fixed, float64

DEFAULT_FIXED_DTYPE = fixed(24, 40)
DEFAULT_FLOAT_DTYPE = float64
