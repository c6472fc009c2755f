"""How the data of a study arise."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.alignment import require_column_order
from jaxreg.base.arrays import matmul
from jaxreg.base.frames import is_frame
from jaxreg.base.inputs import as_count, as_covariance, as_floats, as_nonnegative, as_numbers, working_dtype
from jaxreg.base.record import record, static
from jaxreg.base.rows import as_named_design
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import ArrayLike
from jaxreg.simulation.draws import any_key
from jaxreg.simulation.parts import AR1, Equicorrelated, Skewed, StudentT
from jaxreg.simulation.programs import Program


@record
class LinearModel:
    """`y = intercept + X @ beta + sigma * noise`.

    Attributes:
        beta: The true slopes, `(p,)`.
        sigma: The noise's standard deviation.
        n: The number of Gaussian rows, drawn afresh for each replicate.
        cov: Their covariance, `(p, p)`, or `AR1` or `Equicorrelated` from `jaxreg.scenarios`.
        X: A fixed design, in place of `n`.
        intercept: The true intercept.
        noise: Standard normal by default; `StudentT` or `Skewed` from `jaxreg.scenarios`; or a function of
            a key and a shape, such as `jax.random.cauchy`.
        noise_scale: A function of X that multiplies `sigma` for each row.
        mean: A function of X that replaces `intercept + X @ beta` as the true mean. `beta` remains what the
            slopes are judged against.
    """

    beta: ArrayLike
    sigma: ArrayLike = 1.0
    n: Any = static(default=None)
    cov: ArrayLike = None
    X: ArrayLike = None
    intercept: ArrayLike = 0.0
    noise: Any = None
    noise_scale: Callable[[Any], Any] | None = static(default=None)
    mean: Callable[[Any], Any] | None = static(default=None)
    schema: Schema = static(default=NO_SCHEMA, repr=False)  # Set from X, if that is a data frame.

    def under(self, condition: dict[str, Any]) -> Self:
        settings = [each.name for each in fields(self) if each.name != "schema"]
        for name in condition.keys() - settings:
            raise ValueError(f"LinearModel has no setting {name!r} for the grid. It has {', '.join(settings)}.")
        return replace(self, **condition)._checked()

    def true_value(self) -> np.ndarray:
        return np.asarray(self.beta)

    def moments_at(self, X: Any) -> tuple[Any, Any]:
        """The mean and the standard deviation of y at these rows."""
        mean = self.intercept + matmul(X, self.beta) if self.mean is None else _per_row(self.mean, X, "mean")
        return mean, self.sigma * (1 if self.noise_scale is None else _per_row(self.noise_scale, X, "noise_scale"))

    def traced(self) -> Self:
        """With its functions of X as they stand now, for the n rows of a replicate."""
        X = jax.ShapeDtypeStruct((self.n, len(self.beta)), self.beta.dtype)
        functions = {name: getattr(self, name) for name in ("mean", "noise_scale")}
        programs: dict[str, Any] = {
            name: Program(partial(_per_row, function, name=name), X)
            for name, function in functions.items()
            if function is not None
        }
        return replace(self, **programs)

    def _checked(self) -> Self:
        """Refuse bad settings, and turn the rest into arrays in the precision of X, or else of beta."""
        if self.X is None and self.n is None:
            raise ValueError("LinearModel needs n, for Gaussian rows, or a fixed X.")
        if self.X is not None and self.cov is not None:
            raise ValueError("cov describes Gaussian rows, so it cannot go with a fixed X.")
        given, schema = (None, NO_SCHEMA) if self.X is None else as_named_design(self.X)
        require_column_order(schema.names, self.beta, "beta")
        name, leading = ("beta", self.beta) if given is None else ("X", given if is_frame(self.X) else self.X)
        dtype = working_dtype(**{name: (leading, as_numbers(leading, name))})
        beta = as_floats(self.beta, "beta", dtype)
        if beta.ndim > 1 or not beta.size:
            raise ValueError(f"beta must be a vector of slopes, but has shape {beta.shape}.")
        X = None if given is None else as_floats(given, "X", dtype)
        if X is not None and X.shape[1] != beta.size:
            raise ValueError(f"beta has {beta.size} slopes, but X has {X.shape[1]} columns.")
        if X is not None and self.n not in (None, len(X)):
            raise ValueError(f"n is {self.n}, but X has {len(X)} rows. With a fixed X, leave n out.")
        sigma, intercept = as_nonnegative(self.sigma, "sigma", dtype), as_floats(self.intercept, "intercept", dtype)
        if sigma.ndim or intercept.ndim:
            raise ValueError(
                f"sigma and intercept must be numbers, but have shapes {sigma.shape} and {intercept.shape}."
            )
        cov = self.cov.matrix(beta.size) if isinstance(self.cov, AR1 | Equicorrelated) else self.cov
        n = as_count(self.n, "n") if X is None else len(X)
        return replace(
            self,
            beta=beta.reshape(-1),
            sigma=sigma,
            n=n,
            cov=None if cov is None else as_covariance(cov, beta.size, dtype),
            X=X,
            schema=schema,
            intercept=intercept,
            noise=_as_noise(self.noise, n, dtype),
        )


def _per_row(function: Any, X: Any, name: str) -> Any:
    if not callable(function):
        raise ValueError(f"{name} must be a function of X, such as lambda X: abs(X[:, 0]).")
    values = jnp.asarray(function(X), X.dtype)
    if values.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"{name} must give one value per row, shape ({len(X)},), but gave shape {values.shape}.")
    return values.reshape(-1)


@record
class NoiseFunction:
    program: Program = static()

    def draw(self, key: jax.Array, n: int, dtype: Any) -> Any:
        return self.program(key)


def _as_noise(noise: Any, n: int, dtype: np.dtype) -> Any:
    if isinstance(noise, StudentT | Skewed):
        noise.check()
        return jax.tree.map(lambda leaf: np.asarray(leaf, dtype), noise)
    if noise is not None and (isinstance(noise, type) or not callable(noise)):
        raise ValueError(f"noise must be StudentT(df), Skewed() or a function of a key and a shape, but is {noise!r}.")
    return noise and NoiseFunction(Program(lambda key: jnp.asarray(noise(key, (n,)), dtype).reshape(n), any_key()))


@dataclass(frozen=True)
class Scenario:
    """Data from a function of your own.

    Attributes:
        draw: A JAX function `draw(key, **settings)` that returns one data set. A tuple is passed to each method
            as separate arguments, and jaxreg's estimators need `(X, y)`.
        truth: The true value of what is estimated, or a function that gives it from the settings that it names.
        settings: Keyword arguments, to which a grid adds. Floats and arrays compile nothing when they change;
            whole numbers and text may set shapes, and do.
    """

    draw: Callable[..., Any]
    truth: Any
    settings: dict[str, Any] = field(default_factory=dict)

    def under(self, condition: dict[str, Any]) -> Self:
        if not callable(self.draw):
            raise ValueError(f"draw must be a function of a key, but is {self.draw!r}.")
        return replace(self, settings=self.settings | condition)

    def true_value(self) -> np.ndarray:
        truth = _with_settings(self.truth, self.settings) if callable(self.truth) else self.truth
        return np.asarray(as_floats(truth, "truth", np.dtype(float)))


def _with_settings(truth: Callable[..., Any], settings: dict[str, Any]) -> Any:
    signature = inspect.signature(truth)
    if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        settings = {name: value for name, value in settings.items() if name in signature.parameters}
    try:
        signature.bind(**settings)
    except TypeError as error:
        raise ValueError(f"The function for truth takes the scenario's settings by name, but is {error}.") from error
    return truth(**settings)
