"""Branches and loops that work both on NumPy arrays and in a trace."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

# JAX moved it after 0.9.
_current_trace = getattr(jax.extend.core, "get_opaque_trace_state", None) or jax.core.get_opaque_trace_state
_SKIPPED: ContextVar[tuple[Any, list[Any]] | None] = ContextVar("skipped fallbacks", default=None)


def skipping_fallbacks(kernel: Callable[..., T], *arguments: Any) -> tuple[T, Any]:
    """Trace `kernel` without the fallbacks of `unless`, which are most of the time that compiling takes.

    The flag says that one was needed, and the result is then of no use.
    """
    skipped: list[Any] = [np.False_]
    token = _SKIPPED.set((_current_trace(), skipped))
    try:
        return kernel(*arguments), functools.reduce(jnp.logical_or, skipped)
    finally:
        _SKIPPED.reset(token)


def skipped_here() -> list[Any] | None:
    """A flag cannot leave an inner loop or branch, so those keep their fallbacks."""
    skipping = _SKIPPED.get()
    return skipping[1] if skipping and skipping[0] == _current_trace() else None


def without_fallbacks(kernel: Callable[..., T]) -> Callable[..., T | None]:
    """`kernel` compiled for concrete arguments, giving None where it needs a fallback."""
    compiled = jax.jit(functools.partial(skipping_fallbacks, kernel))

    def run(*arguments: Any) -> T | None:
        with jax.core.eval_context():
            result, needed = compiled(*arguments)
        return None if np.asarray(needed) else result

    return run


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: Any) -> Any:
    return flag


@_in_any_lane.def_vmap
def _reduce_lanes(size: int, batched: Any, flags: Any) -> tuple[Any, bool]:
    return _in_any_lane(flags.any()), False


def unless(failed: Any, result: T, fallback: Callable[[], T]) -> T:
    """`result`, or `fallback()` where `failed`. Under `vmap` the fallback runs only if some lane needs it."""
    if isinstance(failed, bool):
        return fallback() if failed else result
    if isinstance(failed, np.bool_ | np.ndarray):
        return jax.tree.map(np.asarray, fallback()) if failed else result
    if skipped := skipped_here():
        skipped.append(failed)
        return result

    def mend() -> T:
        return jax.tree.map(lambda new, old: jnp.where(failed, new, old), fallback(), result)

    return jax.lax.cond(_in_any_lane(failed), mend, lambda: result)


def either(flag: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if isinstance(flag, jax.Array):
        return jax.lax.cond(flag, if_true, if_false)
    return if_true() if flag else if_false()


def repeat_while(condition: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """A Python loop on NumPy arrays, and `while_loop` otherwise."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)):
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state
