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

from jaxreg.base.arrays import finite_or_zero, frozen
from jaxreg.base.tracing import broadcasting, is_traced

T = TypeVar("T")

# In JAX 0.9, reverse mode through `scan` drops custom rules from the primal, and so loses second derivatives.
_SCAN_KEEPS_RULES = jax.__version_info__ >= (0, 12)


def change(tree: T) -> T:
    """Zero, with the derivatives of `tree`."""
    return jax.tree.map(operator.sub, tree, frozen(tree))


def with_derivatives_of(smooth: Callable[..., Any], value: T, *operands: Any) -> T:
    """`value`, differentiated as if it were `smooth(*operands)`."""
    if not is_traced(operands):
        return value

    @jax.custom_jvp
    def attach(value: T, operands: Any) -> T:
        return _batched_like(value, (value, operands))

    @broadcasting
    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        result, tangent = _jvp(smooth, primals[1], tangents[1])
        value = attach(*primals) if _SCAN_KEEPS_RULES else _carry(primals[0], result)
        return _batched_like((value, tangent), primals)

    attach.defjvp(rule, symbolic_zeros=True)
    return attach(frozen(value), operands)


def cheap_in_lam(spectral: Callable[..., T], smooth: Callable[..., T], lam: Any, *operands: Any) -> T:
    """`spectral(lam, *operands)`, which is differentiable in `lam` alone; `smooth` serves the operands.

    `lam` is a scalar, or one value per target, which is then the last axis of every output.
    """

    @jax.custom_jvp
    def evaluate(lam: Any, operands: Any) -> T:
        return _batched_like(spectral(lam, *operands), (lam, operands))

    @broadcasting
    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        (lam, operands), (lam_dot, operand_dots) = primals, tangents
        value, terms = evaluate(lam, operands), []
        if not isinstance(lam_dot, SymbolicZero):
            slopes = cheap_in_lam(_slope(spectral), _slope(smooth), lam, *operands)
            terms.append(jax.tree.map(lambda slope: slope * lam_dot, slopes))
        if not terms or not all(isinstance(dot, SymbolicZero) for dot in jax.tree.leaves(operand_dots)):
            result, tangent = _jvp(smooth, (lam, *operands), (None, *operand_dots))
            value = value if _SCAN_KEEPS_RULES else _carry(value, result)
            terms.append(tangent)
        return _batched_like((value, jax.tree.map(lambda first, *rest: sum(rest, first), *terms)), primals)

    evaluate.defjvp(rule, symbolic_zeros=True)
    return evaluate(lam, operands)


def _carry(value: T, result: T) -> T:
    """`value`, with the derivatives of `result`, by plain arithmetic. It costs computing `result`."""
    return jax.tree.map(lambda kept, moving: frozen(kept) + finite_or_zero(change(moving)), value, result)


def _batched_like(value: T, operands: Any) -> T:
    """Under `vmap`, JAX fails unless a value and its tangent are batched alike. XLA removes this idle choice."""
    traced = [leaf for leaf in jax.tree.leaves(operands) if is_traced(leaf) and leaf.size]
    corners = [jax.lax.slice(leaf, [0] * leaf.ndim, [1] * leaf.ndim).reshape(()) for leaf in traced]
    tie = sum(corner == corner for corner in corners if corner.dtype.kind == "f") > 0
    return jax.tree.map(lambda leaf: jnp.where(tie, leaf, leaf), value)


def _slope(function: Callable[..., T]) -> Callable[..., T]:
    def derivative(lam: Any, *operands: Any) -> T:
        return jax.jvp(lambda lam: function(lam, *operands), (lam,), (jnp.ones_like(lam),))[1]

    return derivative


def _jvp(function: Callable[..., T], operands: Any, dots: Any) -> tuple[T, T]:
    """The value and tangent of `function(*operands)`, at no cost for the operands that do not vary."""
    leaves, structure = jax.tree.flatten(operands)
    leaf_dots = structure.flatten_up_to(dots)  # type: ignore[attr-defined]
    varying = [i for i, dot in enumerate(leaf_dots) if dot is not None and not isinstance(dot, SymbolicZero)]

    def of_varying(*values: Any) -> T:
        replaced = dict(zip(varying, values, strict=True))
        return function(*jax.tree.unflatten(structure, [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, [leaves[i] for i in varying], [leaf_dots[i] for i in varying])
