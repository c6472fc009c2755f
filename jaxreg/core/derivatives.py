"""Give a value that came from a frozen factorisation the derivatives of the equation that it solves.

Differentiating through `svd` or `eigh` is wrong when singular values repeat. So values come from
factorisations that JAX never differentiates, and derivatives from a second, smooth expression that runs only
when a derivative is asked for. Each rule calls itself for its primal, which makes all orders right.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxreg.base.arrays import frozen
from jaxreg.base.tracing import is_traced

T = TypeVar("T")


def change(tree: T) -> T:
    """Zero, with the derivatives of `tree`."""
    return jax.tree.map(operator.sub, tree, frozen(tree))


def with_derivatives_of(smooth: Callable[..., Any], value: T, *operands: Any) -> T:
    """`value`, differentiated as if it were `smooth(*operands)`."""
    if not is_traced(operands):
        return value

    @jax.custom_jvp
    def attach(value: T, operands: Any) -> T:
        return value

    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        return attach(*primals), _tangent(smooth, primals[1], tangents[1])

    attach.defjvp(rule, symbolic_zeros=True)
    return attach(frozen(value), operands)


def cheap_in_lam(spectral: Callable[..., T], smooth: Callable[..., T], lam: Any, *operands: Any) -> T:
    """`spectral(lam, *operands)`, which is differentiable in `lam` alone; `smooth` serves the operands.

    `lam` is a scalar, or one value per target, which is then the last axis of every output.
    """

    @jax.custom_jvp
    def evaluate(lam: Any, operands: Any) -> T:
        return spectral(lam, *operands)

    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        (lam, operands), (lam_dot, operand_dots) = primals, tangents
        terms = []
        if not isinstance(lam_dot, SymbolicZero):
            slopes = cheap_in_lam(_slope(spectral), _slope(smooth), lam, *operands)
            terms.append(jax.tree.map(lambda slope: slope * lam_dot, slopes))
        if not terms or not all(isinstance(dot, SymbolicZero) for dot in jax.tree.leaves(operand_dots)):
            terms.append(_tangent(smooth, (lam, *operands), (None, *operand_dots)))
        return evaluate(lam, operands), jax.tree.map(lambda first, *rest: sum(rest, first), *terms)

    evaluate.defjvp(rule, symbolic_zeros=True)
    return evaluate(lam, operands)


def _slope(function: Callable[..., T]) -> Callable[..., T]:
    def derivative(lam: Any, *operands: Any) -> T:
        return jax.jvp(lambda lam: function(lam, *operands), (lam,), (jnp.ones_like(lam),))[1]

    return derivative


def _tangent(function: Callable[..., T], operands: Any, dots: Any) -> T:
    """The tangent of `function(*operands)`, at no cost for the operands that do not vary."""
    leaves, structure = jax.tree.flatten(operands)
    leaf_dots = structure.flatten_up_to(dots)  # type: ignore[attr-defined]
    varying = [i for i, dot in enumerate(leaf_dots) if dot is not None and not isinstance(dot, SymbolicZero)]

    def of_varying(*values: Any) -> T:
        replaced = dict(zip(varying, values, strict=True))
        return function(*jax.tree.unflatten(structure, [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, [leaves[i] for i in varying], [leaf_dots[i] for i in varying])[1]
