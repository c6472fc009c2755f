"""The three classes."""

import numbers
from typing import Any, Self

import numpy as np

import jaxreg as jr
from jaxreg.base.extras import needing
from jaxreg.base.inputs import as_nonnegative, require_finite
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows, as_rows
from jaxreg.base.status import Status, Trouble
from jaxreg.base.tracing import broadcasting
from jaxreg.core.compress import row_weights
from jaxreg.core.compressed import Compressed
from jaxreg.estimators.contract import Data, compressed
from jaxreg.estimators.fitting import report
from jaxreg.estimators.ridge import fit_compressed
from jaxreg.estimators.small import fit_if_small
from jaxreg.selection.shortcuts import criterion_for
from jaxreg.selection.validation import loo_predictions, whole_fit
from jaxreg.sklearn.scores import scores_from_errors

with needing("sklearn"):
    from sklearn import get_config, linear_model
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import check_scoring
    from sklearn.model_selection import GridSearchCV, check_cv
    from sklearn.utils.metadata_routing import process_routing
    from sklearn.utils.validation import check_is_fitted, validate_data


_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_DEFAULT_TOL = 1e-6


def _is_plain(X: Any) -> bool:
    """Such an X skips scikit-learn's validation, which takes longer than a small fit."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size > 0


class _Wrapper(BaseEstimator):
    """What the three share: scikit-learn's conventions on the way in and on the way out."""

    fit_intercept: bool
    _least_rows = 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = False
        return tags

    def _checked(self, X: Any, y: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """jaxreg checks the values itself. As in scikit-learn, X alone sets the precision."""
        if getattr(self, "positive", False):
            raise ValueError(f"jaxreg does not support positive=True. Use scikit-learn's {type(self).__name__}.")
        if _is_plain(X) and len(X) >= self._least_rows and type(y) is np.ndarray and y.dtype.kind in "fiub":
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            options = {"multi_output": True, "y_numeric": True, "ensure_min_samples": self._least_rows}
            X, y = validate_data(self, X, y, dtype=_FLOATS, ensure_all_finite=False, **options)
        if weights is not None:
            weights = np.full(len(X), weights) if isinstance(weights, numbers.Real) else np.asarray(weights)
        return X, y.astype(X.dtype, copy=False), weights

    def _ridge(self, lam: Any) -> jr.Ridge:
        intercept = self.fit_intercept
        return jr.Ridge(lam, intercept=bool(intercept) if type(intercept) is np.bool_ else intercept)

    def _keep(self, fit: Fit, flatten: bool) -> Self:
        """With `flatten`, the slopes of a y with one column are a vector, as in scikit-learn's ridge."""
        coef = np.asarray(fit.coef).T.copy()
        self.coef_ = coef[0] if flatten and coef.ndim == 2 and len(coef) == 1 else coef
        self.intercept_ = np.asarray(fit.intercept).copy()[()] if self.fit_intercept else 0.0
        return self

    def _fit_ridge(self, alpha: Any, X: np.ndarray, y: np.ndarray, weights: Any) -> Self:
        if type(alpha) is not float:
            alphas = as_nonnegative(alpha, "alpha", X.dtype).ravel()
            if len(alphas) not in (1, y.size // len(X)):
                raise ValueError(f"alpha needs one value, or one per target, but has {len(alphas)} for y of {y.shape}.")
            alpha = alphas[0] if len(alphas) == 1 else jr.PerTarget(alphas)
        return self._keep(jr.fit(self._ridge(alpha), X, y, weights=weights), flatten=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions at the rows of X, from `coef_` and `intercept_`."""
        unnamed = hasattr(self, "coef_") and not hasattr(self, "feature_names_in_")
        if not (unnamed and _is_plain(X) and X.shape[1] == self.coef_.shape[-1]):
            check_is_fitted(self, "coef_")
            X = validate_data(self, X, reset=False, ensure_all_finite=False)
        with np.errstate(invalid="ignore"):
            predictions = X @ self.coef_.T + self.intercept_
        if not np.isfinite(predictions).all():
            require_finite(X, "X")
        return predictions


class LinearRegression(_Wrapper, linear_model.LinearRegression):
    """Least squares, of minimum norm if X is rank deficient. `copy_X` and `n_jobs` have no effect.

    scikit-learn drops the singular values below `tol` times the largest, which depends on the columns' units.
    jaxreg drops only what is rounding noise, and refuses a raised `tol` that would drop more.
    """

    @broadcasting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit dense X, and y of shape `(n,)` or `(n, targets)`."""
        rows = as_rows(*self._checked(X, y, sample_weight))
        estimator = self._ridge(0.0).checked(rows)  # Unlike OLS, it does not warn about rank.
        # The steps of jr.fit, so that singular_ can come from the triangle and a large X is not kept alive.
        data: Data = rows
        fit = fit_if_small(estimator, rows)
        if fit is None:
            data = compressed(rows)
            fit = fit_compressed(estimator, data, rows)
        report(fit.status, rows)
        self._singular: Any = (estimator, data, fit.coef, min(rows.X.shape))
        self.rank_ = np.asarray(fit.rank).item()
        tol = getattr(self, "tol", _DEFAULT_TOL)
        if tol > _DEFAULT_TOL and (self.singular_[: self.rank_] < tol * self.singular_[0]).any():
            raise ValueError(f"tol={tol} would drop directions of X, which jaxreg does not support. Use Ridge or PCR.")
        return self._keep(fit, flatten=False)

    def _settle_singular(self) -> None:
        if isinstance(getattr(self, "_singular", None), tuple):
            self._singular = _singular_values(*self._singular)

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the centred and weighted X, computed when first read."""
        check_is_fitted(self, "rank_")
        self._settle_singular()
        if self._singular is None:
            raise AttributeError("singular_ is computed when first read, and the data were changed in place since fit.")
        return self._singular

    def __getstate__(self) -> Any:
        self._settle_singular()  # So that no training rows are pickled.
        return super().__getstate__()


@broadcasting
def _singular_values(estimator: jr.Ridge, data: Data, coef: Any, count: int) -> np.ndarray | None:
    """None if the rows, which are the caller's own arrays, no longer give the fit that they gave."""
    if isinstance(data, Rows):
        again = fit_if_small(estimator, data)
        if again is None or not np.array_equal(again.coef, coef):
            return None
    values = np.linalg.svdvals(np.asarray(estimator.problem(compressed(data)).rows))[:count]
    return np.pad(values, (0, count - len(values)))


class Ridge(_Wrapper, linear_model.Ridge):
    """Ridge, with one `alpha` or one per target. The parameters that choose or steer a solver have no effect."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit dense X, and y of shape `(n,)` or `(n, targets)`."""
        self._fit_ridge(self.alpha, *self._checked(X, y, sample_weight))
        self.n_iter_, self.solver_ = 1, "jaxreg"
        return self


class RidgeCV(_Wrapper, linear_model.RidgeCV):
    """Ridge with the best of `alphas`. `gcv_mode` has no effect.

    With no `cv` that is the least leave-one-out error, and otherwise the highest mean R-squared over the folds,
    unless `scoring` says else. Ties go to the first.
    """

    _least_rows = 2

    @broadcasting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose alpha and fit. `groups=` goes to the splitter; other `params` need metadata routing."""
        routed = get_config()["enable_metadata_routing"]
        if not routed and (unknown := params.keys() - (set() if self.cv is None else {"groups"})):
            raise ValueError(f"RidgeCV has no use for {sorted(unknown)}: they need a cv, or metadata routing.")
        X, y, weights = self._checked(X, y, sample_weight)
        rows = as_rows(X, y, weights)
        alphas = np.atleast_1d(as_nonnegative(self.alphas, "alphas", _FLOATS[0]))
        if alphas.ndim > 1 or not alphas.size:
            raise ValueError(f"alphas must be a vector that is not empty, but has shape {alphas.shape}.")
        if weights is not None:
            params["sample_weight"] = weights
        self.__dict__.pop("cv_results_", None)

        fit, folded = None, None
        if self.cv is not None:
            scores, folded = self._split_scores(rows, y, alphas, params, routed)
        elif not alphas.all():
            raise ValueError("With cv=None, alphas must be above 0.")
        elif self.scoring is None and not self.store_cv_results:
            fit, scores = self._tuned(rows, alphas)
        else:
            params = process_routing(self, "fit", **params).scorer.score if routed else params
            scores = self._row_scores(rows, y, alphas, params)

        best = np.where(np.isnan(scores), -np.inf, scores).argmax(0)
        self.alpha_ = alphas[best]
        self.best_score_ = np.take_along_axis(scores, np.asarray(best)[None], 0)[0]
        # Tuned breaks ties the other way.
        if fit is not None and np.array_equal(fit.lam, self.alpha_.astype(X.dtype)):
            return self._keep(fit, flatten=True)
        if isinstance(folded, Compressed):
            return self._keep(jr.fit(self._ridge(self.alpha_), folded), flatten=True)
        return self._fit_ridge(self.alpha_, X, y, weights)

    def _per_target(self, rows: Rows) -> bool:
        return bool(self.alpha_per_target) and rows.responses > 1

    def _tuned(self, rows: Rows, alphas: np.ndarray) -> tuple[Fit, np.ndarray]:
        """The fit and its scores from one factorisation, with no warning at the edge of the grid."""
        tuned = jr.Tuned(self._ridge(1.0), grid=alphas, per_target=self._per_target(rows))
        fit: Any = tuned.checked(rows).fit(rows)
        report(Status(fit.status.code & int(Trouble.invalid_input)), rows)
        # scikit-learn divides the weighted squares by the number of rows, not by their weight.
        return fit, -np.asarray(fit.curve.error) * (1 if rows.weights is None else rows.weights.mean())

    def _row_scores(self, rows: Rows, y: np.ndarray, alphas: np.ndarray, params: dict[str, Any]) -> np.ndarray:
        """Scores from each row's leave-one-out prediction. They fill `cv_results_` too."""
        ridge = self._ridge(1.0).checked(rows)
        criterion = criterion_for(ridge, jr.LOO(), rows, whole_fit(ridge, rows))
        scorer, per_target = check_scoring(self, self.scoring), self._per_target(rows)
        scores, results = [], []
        for alpha in alphas.astype(rows.dtype):
            result: Any = np.asarray(loo_predictions(criterion, np.asarray(alpha))[0])
            if np.isnan(result).any():
                rows.require_finite()
            if self.scoring is None:
                result = row_weights(rows)[:, None] * (rows.y - result) ** 2
                scores.append(-result.mean(0 if per_target else None))
            elif per_target:
                scores.append([scorer(_Echo(), *pair, **params) for pair in zip(result.T, y.T, strict=True)])
            else:
                scores.append(scorer(_Echo(), result.reshape(y.shape), y, **params))
            if self.store_cv_results:
                results.append(result.reshape(y.shape))
        if self.store_cv_results:
            self.cv_results_ = np.stack(results, -1)
        return np.array(scores)

    def _split_scores(
        self, rows: Rows, y: np.ndarray, alphas: np.ndarray, params: dict[str, Any], routed: bool
    ) -> tuple[np.ndarray, Data]:
        """The scores, and the data in the most reduced form that finding them left."""
        for option in ("store_cv_results", "alpha_per_target"):
            if getattr(self, option):
                raise ValueError(f"{option}=True needs cv=None.")
        cv, ridge = check_cv(self.cv), Ridge(fit_intercept=self.fit_intercept)
        if routed:
            ridge.set_fit_request(sample_weight=True)
        else:
            cv = list(cv.split(rows.X, y, params.pop("groups", None)))
            scores = scores_from_errors(self._ridge(1.0).checked(rows), rows, cv, alphas, self.scoring or "r2")
            if scores is not None:
                return scores
        rows.require_finite()
        search = GridSearchCV(ridge, {"alpha": alphas}, cv=cv, scoring=self._get_scorer(), refit=False)
        return search.fit(rows.X, y, **params).cv_results_["mean_test_score"], rows


class _Echo(RegressorMixin, BaseEstimator):
    """Scorers take an estimator and its input. This one's input is the predictions."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions
