"""Logistic regression with a term that rises strictly with one input."""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Bool, Float

from torsor.graph.queries import Ids

type Values = Float[np.ndarray, " n"]

_KNOT_QUANTILES = 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99
_MIN_SLOPE = 0.02  # for each standard deviation of the positives' inputs
_SMOOTHING, _RIDGE = 2.0, 2.0


class Curve(NamedTuple):
    """A piecewise linear function that continues its first and last segments."""

    knots: Values
    values: Values

    def evaluate(self, inputs: Values) -> Values:
        """Return the function's value at each of `inputs`."""
        segments = np.clip(np.searchsorted(self.knots, inputs) - 1, 0, len(self.knots) - 2)
        slopes = np.diff(self.values) / np.diff(self.knots)
        return self.values[segments] + slopes[segments] * (inputs - self.knots[segments])


def fit_rising_curve(
    inputs: Values, labels: Bool[np.ndarray, " n"], weights: Values, context: Any = None, owners: Ids | None = None
) -> tuple[Curve, Values]:
    """Fit log-odds = curve(input) + (context @ coefficients)[owner], and return the curve and the coefficients.

    `context` is a dense or sparse matrix with a row for each owner. `weights` are the rows' inverse sampling rates.
    """
    if context is None or owners is None:
        context, owners = np.zeros((1, 0)), np.zeros(len(inputs), np.int64)
    centre, scale = np.median(inputs[labels]), max(inputs[labels].std(), 1e-3)
    standardised = (inputs - centre) / scale
    inner_knots = np.unique(np.quantile(standardised[labels], _KNOT_QUANTILES).round(2))
    knots, limits = np.r_[inner_knots[0] - 1, inner_knots, inner_knots[-1] + 1], np.r_[-np.inf, inner_knots, np.inf]

    def expand(points: Values) -> np.ndarray:
        return np.clip(points[:, None], limits[:-1], limits[1:]) - np.clip(0, limits[:-1], limits[1:])

    basis, signs, slope_count = expand(standardised), np.where(labels, 1.0, -1.0), len(knots) - 1

    def compute_loss(parameters: Values) -> tuple[float, Values]:
        slopes, intercept, coefficients = np.split(parameters, [slope_count, slope_count + 1])
        margins = signs * (basis @ slopes + intercept + (context @ coefficients)[owners])
        log_likelihoods, bends = scipy.special.log_expit(margins), np.diff(slopes)
        residuals = signs * weights * np.expm1(log_likelihoods)
        penalty = _SMOOTHING * bends @ bends + _RIDGE * coefficients @ coefficients
        slope_gradient = residuals @ basis - _SMOOTHING * np.diff(bends, prepend=0, append=0)
        context_gradient = np.bincount(owners, residuals, context.shape[0]) @ context + _RIDGE * coefficients
        return penalty / 2 - weights @ log_likelihoods, np.r_[slope_gradient, residuals.sum(), context_gradient]

    base_log_odds = np.log((weights[labels].sum() + 1) / (weights[~labels].sum() + 1))
    start = np.r_[np.ones(slope_count), base_log_odds / 2, np.zeros(context.shape[1])]
    bounds = [(_MIN_SLOPE, None)] * slope_count + [(None, None)] * (1 + context.shape[1])
    options = {"maxiter": 150, "ftol": 1e-6, "maxcor": 30}
    fitted = scipy.optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    curve = Curve(centre + scale * knots, expand(knots) @ fitted[:slope_count] + fitted[slope_count])
    return curve, fitted[slope_count + 1 :]


def fit_group_lines(log_odds: Values, labels: Bool[np.ndarray, " n"], groups: Ids, group_count: int) -> np.ndarray:
    """Return each group's intercept and positive slope that correct `log_odds`, shrunk towards (0, 1)."""
    identity, signs = np.tile([0.0, 1.0], group_count), np.where(labels, 1.0, -1.0)

    def compute_loss(parameters: Values) -> tuple[float, Values]:
        (intercepts, slopes), deviations = parameters.reshape(-1, 2)[groups].T, parameters - identity
        log_likelihoods = scipy.special.log_expit(signs * (intercepts + slopes * log_odds))
        residuals = signs * np.expm1(log_likelihoods)
        gradient = np.stack([np.bincount(groups, x, group_count) for x in (residuals, residuals * log_odds)], 1)
        return _RIDGE * deviations @ deviations / 2 - log_likelihoods.sum(), gradient.ravel() + _RIDGE * deviations

    bounds = [(None, None), (_MIN_SLOPE, None)] * group_count
    return scipy.optimize.minimize(compute_loss, identity, jac=True, method="L-BFGS-B", bounds=bounds).x.reshape(-1, 2)
