"""Programs as an analyst writes them in NumPy, with no thought for the size of their numbers.

Each parameter's name says what data it gets: see `DATA`.
"""

import numpy as np

ROWS = 60
ANALYSES = {}


def analysis(function):
    ANALYSES[function.__name__] = function
    return function


def _table(rng, unit):
    """Three correlated columns, each in a unit of its own."""
    mixed = rng.normal(size=(ROWS, 3)) @ [[1, 0.5, 0.2], [0, 1, -0.4], [0, 0, 0.6]] + [3, -2, 5]
    return mixed * [unit(), unit(), unit()]


def _clusters(rng, unit):
    centres = np.array([[1.0, 1.0], [9.0, 2.0], [4.0, 8.0]])
    return (centres[np.arange(ROWS) % 3] + rng.normal(size=(ROWS, 2))) * unit()


#: `unit()` gives a unit. Rates, shares, counts and labels have none.
DATA = {
    "x": lambda rng, unit: rng.normal(5, 2, ROWS) * unit(),
    "y": lambda rng, unit: (rng.normal(-3, 1, ROWS) + np.arange(ROWS) / 20) * unit(),
    "amounts": lambda rng, unit: rng.lognormal(0, 1.5, ROWS) * unit(),
    "weights": lambda rng, unit: rng.uniform(0.1, 3, ROWS) * unit(),
    "prices": lambda rng, unit: np.exp(np.cumsum(rng.normal(0.002, 0.03, ROWS))) * unit(),
    "times": lambda rng, unit: (1.7e3 + np.sort(rng.uniform(0, 1, ROWS))) * unit(),
    "principal": lambda rng, unit: rng.uniform(1, 9, 5) * unit(),
    "counts": lambda rng, unit: rng.uniform(5, 50, (3, 4)) * unit(),
    "table": _table,
    "points": _clusters,
    "rates": lambda rng, unit: rng.uniform(1e-4, 0.02, 5),
    "shares": lambda rng, unit: rng.dirichlet(np.full(ROWS, 0.5)),
    "labels": lambda rng, unit: (rng.random(ROWS) < 0.4).astype(float),
}


def _standard(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def _with_intercept(table):
    return np.column_stack([np.ones_like(table[:, 0]), table])


def gauss_jordan(matrix, vector, size):
    """Solves a positive definite system by hand, with no pivoting."""
    rows = [np.concatenate([matrix[i], vector[i : i + 1]]) for i in range(size)]
    for i in range(size):
        rows[i] = rows[i] / rows[i][i]
        rows = [row if j == i else row - row[i] * rows[i] for j, row in enumerate(rows)]
    return np.stack([row[size] for row in rows])


@analysis
def variance_in_one_pass(x):
    return (x**2).mean() - x.mean() ** 2


@analysis
def deviation_of_timestamps(times):
    return times.std(ddof=1)


@analysis
def column_moments(table):
    return np.stack([table.mean(axis=0), table.var(axis=0), table.std(axis=0)])


@analysis
def skewness(amounts):
    centred = amounts - amounts.mean()
    return (centred**3).mean() / (centred**2).mean() ** 1.5


@analysis
def kurtosis(amounts):
    return ((amounts - amounts.mean()) ** 4).mean() / amounts.var() ** 2 - 3


@analysis
def coefficient_of_variation(amounts):
    return amounts.std() / amounts.mean()


@analysis
def covariance_matrix(table):
    centred = table - table.mean(axis=0)
    return centred.T @ centred / (table.shape[0] - 1)


@analysis
def correlation(x, y):
    dx, dy = x - x.mean(), y - y.mean()
    return (dx * dy).sum() / np.sqrt((dx**2).sum() * (dy**2).sum())


@analysis
def correlation_from_sums(x, y):
    n = x.shape[0]
    spread_x, spread_y = n * (x @ x) - x.sum() ** 2, n * (y @ y) - y.sum() ** 2
    return (n * (x @ y) - x.sum() * y.sum()) / np.sqrt(spread_x * spread_y)


@analysis
def correlation_matrix(table):
    centred = table - table.mean(axis=0)
    covariance = centred.T @ centred
    scale = np.sqrt((centred * centred).sum(axis=0))
    return covariance / np.outer(scale, scale)


@analysis
def autocorrelation(prices):
    centred = prices - prices.mean()
    return centred[1:] @ centred[:-1] / (centred @ centred)


@analysis
def simple_regression(times, y):
    slope = ((times - times.mean()) * (y - y.mean())).mean() / times.var()
    return np.stack([slope, y.mean() - slope * times.mean()])


@analysis
def regression_by_elimination(table, y):
    design = _with_intercept(table)
    return gauss_jordan(design.T @ design, design.T @ y, 4)


@analysis
def regression_by_normal_equations(table, y):
    design = _with_intercept(table)
    return np.linalg.solve(design.T @ design, design.T @ y)


@analysis
def weighted_least_squares(table, y, weights):
    weighted = table.T * weights
    return np.linalg.inv(weighted @ table) @ (weighted @ y)


@analysis
def r_squared(x, y):
    slope = (x - x.mean()) @ (y - y.mean()) / ((x - x.mean()) ** 2).sum()
    residuals = y - y.mean() - slope * (x - x.mean())
    return 1 - (residuals**2).sum() / ((y - y.mean()) ** 2).sum()


@analysis
def logistic_regression(table, labels):
    z, w = _standard(table), np.zeros(3)
    for _ in range(4):
        w = w - z.T @ (1 / (1 + np.exp(-(z @ w))) - labels) / table.shape[0]
    return w / table.std(axis=0)


@analysis
def z_scores(table):
    return _standard(table)


@analysis
def min_max_scaling(table):
    return (table - table.min(axis=0)) / (table.max(axis=0) - table.min(axis=0))


@analysis
def welch_statistic(x, labels):
    def summary(is_in):
        n = is_in.sum()
        mean = (x * is_in).sum() / n
        return mean, ((x - mean) ** 2 * is_in).sum() / (n - 1) / n

    (mean_a, error_a), (mean_b, error_b) = summary(labels), summary(1 - labels)
    return (mean_a - mean_b) / np.sqrt(error_a + error_b)


@analysis
def chi_squared(counts):
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return ((counts - expected) ** 2 / expected).sum()


@analysis
def weighted_mean_and_variance(x, weights):
    mean = (weights * x).sum() / weights.sum()
    return np.stack([mean, (weights * (x - mean) ** 2).sum() / weights.sum()])


@analysis
def inverse_variance_pooling(x, amounts):
    precision = 1 / amounts**2
    return np.stack([precision @ x / precision.sum(), np.sqrt(1 / precision.sum())])


@analysis
def geometric_mean(amounts):
    return np.exp(np.log(amounts).mean())


@analysis
def harmonic_mean(amounts):
    return amounts.shape[0] / (1 / amounts).sum()


@analysis
def median_absolute_deviation(x):
    middle = np.sort(x)[ROWS // 2 - 1 : ROWS // 2 + 1].mean()
    return np.sort(np.abs(x - middle))[ROWS // 2 - 1 : ROWS // 2 + 1].mean()


@analysis
def winsorised_mean(amounts):
    return np.clip(amounts, amounts.mean() / 4, amounts.mean() + amounts.std()).mean()


@analysis
def gini_coefficient(amounts):
    lorenz = np.cumsum(np.sort(amounts)) / amounts.sum()
    return 1 + 1 / ROWS - 2 * lorenz.mean()


@analysis
def normal_log_likelihood(x):
    mean, variance = x.mean(), x.var()
    return (-0.5 * np.log(2 * np.pi * variance) - (x - mean) ** 2 / (2 * variance)).sum()


@analysis
def normal_density(x):
    return np.exp(-0.5 * ((x - x.mean()) / x.std()) ** 2) / (x.std() * np.sqrt(2 * np.pi))


@analysis
def exponential_likelihood(principal):
    rate = 1 / principal.mean()
    each = rate * np.exp(-rate * principal)
    return each[0] * each[1] * each[2] * each[3] * each[4]


@analysis
def cross_entropy(shares, labels):
    return -(labels * np.log(shares + 1e-15) + (1 - labels) * np.log(1 - shares)).mean()


@analysis
def relative_entropy(amounts, weights):
    p, q = amounts / amounts.sum(), weights / weights.sum()
    return (p * np.log2(p / q)).sum()


@analysis
def posterior(shares, x):
    scores = np.log(shares) - 8 * ((x - x.mean()) / x.std()) ** 2
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


@analysis
def compound_interest(principal, rates):
    return principal * (1 + rates) ** 360


@analysis
def mortgage_payment(principal, rates):
    return principal * rates / (1 - (1 + rates) ** -360)


@analysis
def net_present_value(y, rates):
    return (y / (1 + rates[:, None]) ** np.arange(ROWS)).sum(axis=1)


@analysis
def sharpe_ratio(prices):
    returns = np.diff(prices) / prices[:-1]
    return np.sqrt(252) * returns.mean() / returns.std()


@analysis
def volatility(prices):
    return np.diff(np.log(prices)).std() * np.sqrt(252)


@analysis
def pairwise_distances(points):
    return np.linalg.norm(points[:6, None] - points[None, 6:12], axis=2)


@analysis
def distances_from_products(points):
    near, far = points[:6], points[6:12]
    return np.sqrt((near**2).sum(axis=1)[:, None] + (far**2).sum(axis=1) - 2 * near @ far.T)


@analysis
def cosine_similarity(x, y):
    return x @ y / (np.linalg.norm(x) * np.linalg.norm(y))


@analysis
def mahalanobis_distances(table):
    centred = table - table.mean(axis=0)
    precision = np.linalg.inv(centred.T @ centred / ROWS)
    return np.sqrt((centred @ precision * centred).sum(axis=1))


@analysis
def k_means(points):
    centres = points[:3]
    for _ in range(3):
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        members = nearest[:, None] == np.arange(3)
        centres = (members * 1.0).T @ points / members.sum(axis=0)[:, None]
    return centres


@analysis
def principal_component_by_iteration(points):
    centred = points - points.mean(axis=0)
    covariance, direction = centred.T @ centred / ROWS, np.array([1.0, 0.5])
    for _ in range(6):
        direction = covariance @ direction
        direction = direction / np.linalg.norm(direction)
    return np.concatenate([direction, (direction @ covariance @ direction)[None]])


@analysis
def explained_variance(points):
    centred = points - points.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred / ROWS)[0]


@analysis
def newton_square_root(principal):
    area, side = principal * principal[::-1], principal
    for _ in range(6):
        side = (side + area / side) / 2
    return side


@analysis
def newton_internal_rate_of_return(principal):
    flows, years, rate = (
        np.concatenate([-0.7 * principal.sum()[None], principal]),
        np.arange(6),
        0.1,
    )
    for _ in range(4):
        present = flows / (1 + rate) ** years
        rate = rate + present.sum() / ((years * present).sum() / (1 + rate))
    return rate


@analysis
def kalman_filter(x):
    noise = x.var()
    estimate, error = x[0], noise
    for step in range(1, 6):
        gain = error / (error + noise)
        estimate, error = estimate + gain * (x[step] - estimate), (1 - gain) * error + noise / 100
    return np.stack([estimate, error])
