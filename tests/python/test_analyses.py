"""Whole programs on secret floats agree with NumPy, whatever the units of their data."""

import inspect

import numpy as np
import pytest
from analyses import ANALYSES, DATA, gauss_jordan
from parties import evaluate

# Each input, and each column of a table, takes the next unit of one list.
UNITS = [[1e-12], [1e15], [1e-12, 1e15, 1.0], [1e15, 1e-5, 1e-12, 1e9]]


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_agrees_with_numpy_in_any_units(name):
    function = ANALYSES[name]
    for seed, units in enumerate(UNITS):
        rng, unit = np.random.default_rng(seed), iter(units * 8).__next__
        data = [DATA[kind](rng, unit) for kind in inspect.signature(function).parameters]
        found = evaluate(function, *data)
        np.testing.assert_allclose(found, function(*data), rtol=1e-6, err_msg=f"in {units}")


# United States employment against six collinear series, 1947 to 1962, from J. W. Longley, "An
# Appraisal of Least Squares Programs for the Electronic Computer from the Viewpoint of the User",
# JASA 62 (1967). The coefficients are those that NIST's Statistical Reference Datasets certify.
LONGLEY = np.array(
    [
        [60323, 83.0, 234289, 2356, 1590, 107608, 1947],
        [61122, 88.5, 259426, 2325, 1456, 108632, 1948],
        [60171, 88.2, 258054, 3682, 1616, 109773, 1949],
        [61187, 89.5, 284599, 3351, 1650, 110929, 1950],
        [63221, 96.2, 328975, 2099, 3099, 112075, 1951],
        [63639, 98.1, 346999, 1932, 3594, 113270, 1952],
        [64989, 99.0, 365385, 1870, 3547, 115094, 1953],
        [63761, 100.0, 363112, 3578, 3350, 116219, 1954],
        [66019, 101.2, 397469, 2904, 3048, 117388, 1955],
        [67857, 104.6, 419180, 2822, 2857, 118734, 1956],
        [68169, 108.4, 442769, 2936, 2798, 120445, 1957],
        [66513, 110.8, 444546, 4681, 2637, 121950, 1958],
        [68655, 112.6, 482704, 3813, 2552, 123366, 1959],
        [69564, 114.2, 502601, 3931, 2514, 125368, 1960],
        [69331, 115.7, 518173, 4806, 2572, 127852, 1961],
        [70551, 116.9, 554894, 4007, 2827, 130081, 1962],
    ]
)
CERTIFIED = [
    -3482258.63459582,
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
]


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y: gauss_jordan(x.T @ x, x.T @ y, 7),
        lambda x, y: np.linalg.solve(x.T @ x, x.T @ y),
        lambda x, y: np.linalg.lstsq(x, y)[0],
    ],
    ids=["by hand", "solve", "lstsq"],
)
def test_longleys_regression_has_six_right_digits(fit):
    design = np.column_stack([np.ones(16), LONGLEY[:, 1:]])
    np.testing.assert_allclose(evaluate(fit, design, LONGLEY[:, 0]), CERTIFIED, rtol=1e-6)
