"""`lam` on the scales of other tools. jaxreg's own scale, `RSS + lam * sum(b**2)`, is scikit-learn's `alpha`.

With weights, `n` is their sum.
"""

from typing import Any, Literal

import numpy as np

from jaxreg.base.arrays import namespace, sum_squares
from jaxreg.base.inputs import as_floats, as_nonnegative, as_numbers
from jaxreg.base.rows import Rows, as_weights
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.tracing import known
from jaxreg.core.compress import compress_checked
from jaxreg.estimators.constrained import ConstrainedRidge
from jaxreg.estimators.fitting import as_given, fit
from jaxreg.estimators.ridge import Ridge

Loss = Literal["mse", "half_mse", "rss", "half_rss"]


def to_weight_decay(lam: ArrayLike, n: ArrayLike, *, loss: Loss = "mse", momentum: float = 0.0) -> Floats:
    """The `weight_decay` for `optax.add_decayed_weights` that reaches `Ridge(lam)`.

    Args:
        lam: The ridge penalty.
        n: All the training rows, not those of one batch.
        loss: The loss being minimised. The mean of `optax.l2_loss` is `"half_mse"`.
        momentum: Set it only if the decay is applied after momentum, which weakens it by `1 - momentum`.

    >>> float(to_weight_decay(5.0, 100))
    0.1
    """
    return _values(lam, "lam") * _decay_per_lam(n, loss, momentum)


def from_weight_decay(weight_decay: ArrayLike, n: ArrayLike, *, loss: Loss = "mse", momentum: float = 0.0) -> Floats:
    """The inverse of `to_weight_decay`. No `lam` matches AdamW's decay."""
    return _values(weight_decay, "weight_decay") / _decay_per_lam(n, loss, momentum)


def to_glmnet(lam: ArrayLike, y: ArrayLike, *, weights: ArrayLike = None) -> Floats:
    """glmnet's `lambda` at `alpha = 0`, with an intercept. It depends on y, which glmnet scales internally."""
    return _values(lam, "lam") * _glmnet_per_lam(y, weights)


def from_glmnet(glmnet_lambda: ArrayLike, y: ArrayLike, *, weights: ArrayLike = None) -> Floats:
    """The inverse of `to_glmnet`. glmnet standardises by default: match it with `standardize=True`."""
    return _values(glmnet_lambda, "glmnet_lambda") / _glmnet_per_lam(y, weights)


def to_statsmodels(lam: ArrayLike, n: ArrayLike) -> Floats:
    """`alpha` of `OLS.fit_regularized(L1_wt=0)`. Give its constant column an `alpha` of 0."""
    return _values(lam, "lam") / _rows(n)


def from_statsmodels(alpha: ArrayLike, n: ArrayLike) -> Floats:
    """The inverse of `to_statsmodels`."""
    return _values(alpha, "alpha") * _rows(n)


def to_bound(
    lam: ArrayLike, X: ArrayLike, y: ArrayLike = None, *, weights: ArrayLike = None, **options: bool
) -> Floats:
    """The bound at which `ConstrainedRidge` equals `Ridge(lam)` on these data.

    The options are `intercept` and `standardize`.
    """
    ridge = Ridge(lam, **options)
    data = as_given(ridge, X, y, weights, "error").dense().data
    data = compress_checked(data) if isinstance(data, Rows) else data
    ridge = ridge.checked(data)
    return sum_squares((fit(ridge, data).coef.T * ridge.problem(data).root_metric).T)


def from_bound(
    bound: ArrayLike, X: ArrayLike, y: ArrayLike = None, *, weights: ArrayLike = None, **options: bool
) -> Floats:
    """The inverse of `to_bound`; 0 for a bound that least squares meets."""
    return fit(ConstrainedRidge(bound, **options), X, y, weights=weights).lam


def _values(value: ArrayLike, name: str) -> Floats:
    array = as_numbers(value, name)
    return as_nonnegative(array, name, array.dtype if array.dtype.kind == "f" else np.dtype(float))


def _rows(n: ArrayLike) -> ArrayLike:
    rows = _values(n, "n")
    if known((rows == 0).any()):
        raise ValueError("n must be positive, but is 0.")
    return rows


def _decay_per_lam(n: ArrayLike, loss: Loss, momentum: float) -> ArrayLike:
    scales = {"mse": 1 / _rows(n), "half_mse": 0.5 / _rows(n), "rss": 1.0, "half_rss": 0.5}
    if loss not in scales:
        raise ValueError(f"loss must be one of {', '.join(scales)}, but is {loss!r}.")
    if not 0 <= momentum < 1:
        raise ValueError(f"momentum must be at least 0 and below 1, but is {momentum}.")
    return 2 * scales[loss] / (1 - momentum)


def _glmnet_per_lam(y: ArrayLike, weights: ArrayLike) -> Floats:
    values = as_floats(y, "y", np.dtype(float))
    if values.ndim != 1:
        raise ValueError(f"y must be a vector, but has shape {values.shape}.")
    xp = namespace(values)
    share: Any = xp.ones(len(values)) if weights is None else as_weights(weights, len(values), np.dtype(float))
    centred = values - (share * values).sum() / share.sum()
    if known(values.min() == values.max()):
        raise ValueError("y is constant, and glmnet's scale divides by its standard deviation.")
    return ((share * centred**2).sum() / share.sum()) ** 0.5 / share.sum()
