"""What `infer` returns."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxreg.base.alignment import require_aligned, require_column_order
from jaxreg.base.arrays import cholesky, epsilon, invert_triangle, matmul, namespace, poison, sum_squares, unit_diagonal
from jaxreg.base.inputs import as_contrast, as_floats, as_level
from jaxreg.base.record import record, static
from jaxreg.base.results import Fit
from jaxreg.base.rows import as_design, as_weights
from jaxreg.base.shapes import ArrayLike, Floats, PerColumn, PerRow, Scalar, Square
from jaxreg.base.status import Status
from jaxreg.base.tracing import broadcasting, host_or_compiled, is_traced, known
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.distributions import f_tail, t_critical
from jaxreg.inference.summary import summary

PER_ROW = ("fitted", "residuals", "loo_residuals", "studentized_residuals", "leverage", "cooks_distance")


@record
class Estimates:
    """Estimates with standard errors. `t` and `p` test against 0, and are None for a biased estimator."""

    estimate: Floats
    stderr: Floats
    df: Floats
    level: float = static()
    unbiased: bool = static()

    @property
    def _parts(self) -> tuple[Any, Any, Any]:
        """In NumPy where they can be: SciPy needs that anyway, and each eager JAX operation costs far more."""
        parts: Any = (self.estimate, self.stderr, self.df)
        estimate, stderr, df = parts if is_traced(parts) else map(np.asarray, parts)
        return estimate, stderr, df.reshape(df.shape + (1,) * (estimate.ndim - df.ndim))

    @property
    def t(self) -> Floats | None:
        estimate, stderr, _ = self._parts
        with np.errstate(divide="ignore", invalid="ignore"):
            return estimate / stderr if self.unbiased else None

    @property
    def p(self) -> Floats | None:
        t = self.t
        return None if t is None else f_tail(t * t, 1, self._parts[2])

    @property
    def confint(self) -> Floats:
        """Lower and upper limits, along a last axis."""
        estimate, stderr, df = self._parts
        with np.errstate(invalid="ignore"):
            reach = t_critical(df, self.level) * stderr
        return estimate[..., None] + reach[..., None] * np.array([-1, 1], stderr.dtype)


class FTest(NamedTuple):
    statistic: Scalar
    p: Scalar
    constraints: Any
    df: Scalar


@record
class Inference:
    """A fit and its uncertainty. `stderr`, `t`, `p`, `confint` and `cov` are aligned with `fit.coef`.

    Attributes:
        fit: The fit.
        slopes: The slopes' `Estimates`.
        intercept: The intercept's, or None if there is none.
        cov: The covariance of the slopes.
        full_cov: That of the intercept, first, and the slopes.
        sigma: The residual standard deviation.
        df_residual: Rows of positive weight, less `fit.df`. For ridge, `n - 2 tr(H) + tr(H @ H)`.
        r_squared: Uncentred if there is no intercept.
        adjusted_r_squared: With both sums of squares over their degrees of freedom.
        log_likelihood: For normal errors.
        aic: With sigma counted as a parameter.
        bic: Likewise.
        fitted: The fitted value of each row.
        residuals: `y` less the fitted values.
        loo_residuals: `y` less its prediction from the other rows.
        studentized_residuals: Each over its standard error from the other rows.
        leverage: The diagonal of the hat matrix.
        cooks_distance: Of each row; NaN at leverage 1.
        vif: Each slope's variance, over what it would be were its column uncorrelated with the others.
        status: The fit's flags, and those of the inference.
    """

    fit: Fit
    slopes: Estimates
    intercept: Estimates | None
    full_cov: Square
    sigma: Scalar
    df_residual: Scalar
    r_squared: Scalar
    adjusted_r_squared: Scalar
    log_likelihood: Scalar
    aic: Scalar
    bic: Scalar
    fitted: PerRow
    residuals: PerRow
    loo_residuals: PerRow
    studentized_residuals: PerRow
    leverage: PerRow
    cooks_distance: PerRow
    vif: PerColumn
    status: Status
    covariance: Covariance
    centre: Scalar
    effects: Floats  # The least-squares slopes in the coordinates of the covariance's frame.
    kind: str = static()
    equal_variances: bool = static(default=True)  # False where `sigma` is relative to a covariance of any scale.

    @property
    def cov(self) -> Square:
        return self.full_cov[..., 1:, 1:]

    @property
    def stderr(self) -> PerColumn:
        return self.slopes.stderr

    @property
    def t(self) -> PerColumn | None:
        return self.slopes.t

    @property
    def p(self) -> PerColumn | None:
        return self.slopes.p

    @property
    def confint(self) -> Floats:
        return self.slopes.confint

    def without_rows(self) -> "Inference":
        """With None for the values that belong to single rows. Tests and intervals still work."""
        blank: Any = dict.fromkeys(PER_ROW)
        return replace(self, **blank)

    def _require_one_fit(self) -> None:
        if self.sigma.ndim:
            raise ValueError(
                f"This holds a batch of fits, of shape {self.sigma.shape}. Call the method inside the function "
                "that jax.vmap maps, or map it: jax.vmap(lambda one: one.contrast(a))(result)."
            )

    def _contrasts(self, contrast: ArrayLike) -> Floats:
        self._require_one_fit()
        require_column_order(self.fit.names, contrast, "contrast", -1)
        return as_contrast(contrast, len(self.fit.coef), self.sigma.dtype)

    @broadcasting
    def contrast(self, contrast: ArrayLike) -> Estimates:
        """`contrast @ coef`, for one contrast or a row each. The standard error is NaN if it is not estimable."""
        array = self._contrasts(contrast)
        estimate, variance = _combine(self.covariance, self.fit.coef, array.reshape(-1, array.shape[-1]), None)
        return self._like_slopes(estimate.reshape(array.shape[:-1]), variance.reshape(array.shape[:-1]), None)

    @broadcasting
    def f_test(self, contrast: ArrayLike = None, value: ArrayLike = 0.0) -> FTest:
        """The Wald test of `contrast @ coef == value`. By default, that every estimable slope is 0."""
        if not self.slopes.unbiased:
            raise ValueError("Ridge is biased, so it has no tests. Use OLS().")
        dtype, columns = self.sigma.dtype, len(self.fit.coef)
        target = as_floats(value, "value", dtype)
        if contrast is None and isinstance(value, int | float) and value == 0:
            return self._test_all_slopes()
        rows = self._contrasts(np.eye(columns) if contrast is None else contrast).reshape(-1, columns)
        if target.shape not in ((), (len(rows),)):
            raise ValueError(
                f"value must be a number or have one entry per contrast, shape ({len(rows)},), "
                f"but has shape {target.shape}."
            )
        statistic, dependent = _wald_of_contrasts(self.covariance, self.fit.coef, rows, target)
        if contrast is not None and known(dependent):
            raise ValueError(
                "The contrasts' covariance is singular: some repeat others, or there are too few clusters."
            )
        return FTest(statistic, f_tail(statistic, len(rows), self.slopes.df), len(rows), self.slopes.df)

    def _test_all_slopes(self) -> FTest:
        rank = self.fit.rank.astype(self.sigma.dtype)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.kind == "classical":
                statistic = (self.effects**2).sum(-1) / self.sigma**2 / rank
            else:
                self._require_one_fit()
                statistic = _wald_of_effects(self.covariance, self.effects) / rank
        return FTest(statistic, f_tail(statistic, rank, self.slopes.df), self.fit.rank, self.slopes.df)

    @broadcasting
    def confidence_interval(self, X: ArrayLike, *, level: float | None = None) -> Floats:
        """For the mean of y at new rows: `(rows, 2)`."""
        self._require_one_fit()
        return self._like_slopes(*self._at(X), level).confint

    @broadcasting
    def prediction_interval(self, X: ArrayLike, *, weights: ArrayLike = None, level: float | None = None) -> Floats:
        """For a new y at each row, whose noise is normal with variance `sigma**2 / weights`."""
        self._require_one_fit()
        if weights is None and not self.equal_variances:
            raise ValueError(
                "GLS does not know the noise of new rows. Pass weights: 1 / their variances, on the scale of cov."
            )
        estimate, variance = self._at(X)
        require_aligned(X, weights, "weights")
        precision = as_weights(weights, len(estimate), self.sigma.dtype)
        return self._like_slopes(
            estimate, variance + self.sigma**2 / (1 if precision is None else precision), level
        ).confint

    def _at(self, X: ArrayLike) -> tuple[Floats, Floats]:
        new = as_floats(as_design(X, like=self.fit.schema), "X", self.sigma.dtype)
        if new.shape[1] != len(self.fit.coef):
            raise ValueError(f"The fit has {len(self.fit.coef)} columns, but X has {new.shape[1]}.")
        return _combine(self.covariance, self.fit.coef, new, self.centre)

    def _like_slopes(self, estimate: Floats, variance: Floats, level: float | None) -> Estimates:
        level = self.slopes.level if level is None else as_level(level)
        return Estimates(estimate, variance**0.5, self.slopes.df, level, self.slopes.unbiased)

    def __repr__(self) -> str:
        concrete = hasattr(self.sigma, "ndim") and not is_traced(self) and not self.sigma.ndim
        return summary(self) if concrete else f"Inference(stderr={self.slopes.stderr}, ...)"


@host_or_compiled
def _combine(covariance: Covariance, coef: PerColumn, rows: Floats, centre: Scalar | None) -> tuple[Floats, Floats]:
    """Contrasts, or with the fitted value at the mean, predictions."""
    zeros = namespace(rows).zeros_like(rows[:, 0])
    if centre is None:
        return matmul(rows, coef), covariance.of(zeros, rows)
    deviations = covariance.frame.x_mean.centre(rows)
    return centre + matmul(deviations, coef), covariance.of(zeros + 1, deviations)


@host_or_compiled
def _wald_of_contrasts(covariance: Covariance, coef: PerColumn, rows: Floats, value: Floats) -> tuple[Scalar, Any]:
    cov = covariance.of(namespace(rows).zeros_like(rows[:, 0]), rows, full=True)
    statistic, dependent = _wald(cov, matmul(rows, coef) - value)
    return statistic / len(rows), dependent


@host_or_compiled
def _wald_of_effects(covariance: Covariance, effects: Floats) -> Scalar:
    """The directions past the rank are empty, and a variance of 1 leaves them out."""
    xp, empty = namespace(effects), ~(covariance.frame.whitening != 0).any(0)
    hidden = covariance.is_blind_to(xp.eye(len(effects) + 1, dtype=effects.dtype)[1:]).any()
    return poison(hidden, _wald(covariance.middle[1:, 1:] + xp.diag(empty), effects)[0])


def _wald(cov: Square, gaps: Floats) -> tuple[Scalar, Any]:
    unit = cov.diagonal() ** -0.5
    inverse = invert_triangle(cholesky(unit_diagonal(cov, unit)))
    singular = ~(sum_squares(inverse).sum() * epsilon(cov) < 1e-3)
    return poison(singular, sum_squares(matmul(gaps * unit, inverse))), singular & namespace(cov).isfinite(cov).all()
