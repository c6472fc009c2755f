"""Least squares on a changing set of columns, by updating one orthogonal factorisation."""

from typing import Any, Self

import numpy as np

from jaxreg.base.arrays import column_norms, epsilon, matmul, namespace, reciprocal, sum_squares, with_entry
from jaxreg.base.branches import either, repeat_while
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Flag, Floats, PerColumn, Scalar
from jaxreg.core.problem import Problem


@record
class System:
    """One target's `floor + sum((target - rows @ b)**2) + sum(ridge * b**2)`, with columns and target of norm 1.

    The user's coefficients are `b * unit * size`, and their objective is this one times `size**2`.
    """

    rows: Floats
    target: Floats
    floor: Scalar
    ridge: PerColumn
    noise: PerColumn
    unit: PerColumn  # 0 for a constant column.
    size: Scalar

    @staticmethod
    def of(problem: Problem, target: Floats, residual: Scalar, ridge: PerColumn) -> "System":
        xp = namespace(target)
        unit = reciprocal(xp.hypot(problem.norms, xp.sqrt(ridge))) * (problem.norms > 0)
        size = column_norms(target[:, None])[0]
        size = xp.where(size > 0, size, 1)
        noise = problem.noise * unit
        return System(
            problem.rows * unit, target / size, residual / size / size, ridge * unit * unit, noise, unit, size
        )

    def misses(self, coef: Floats) -> Floats:
        """The residuals of coefficients that lie along the last axis."""
        return self.target - matmul(coef, self.rows.T)


def first_largest(values: Floats) -> Count:
    """Of values that tie up to rounding, as those of duplicate columns do, the first."""
    top = values.max()
    return (values >= top - 64 * epsilon(values) * abs(top)).argmax().astype(np.int32)


@record
class ActiveSet:
    """Each used row of `basis` is a direction: its fitted values, then its coefficients by slot.

    The directions are orthonormal in the system's objective, and span the member columns. On the host, `basis`
    is updated in place.
    """

    basis: Floats
    count: Count
    column_at: Any  # By slot; -1 for a free one.
    slot_of: Any  # By column; -1 for one that is not a member.
    blocked: Any  # By column: found to depend on the members.

    @classmethod
    def empty(cls, system: System, capacity: int) -> Self:
        xp, (m, p) = namespace(system.rows), system.rows.shape
        basis = xp.zeros((capacity, m + capacity), system.rows.dtype)
        return cls(basis, np.int32(0), xp.full(capacity, -1, np.int32), xp.full(p, -1, np.int32), system.unit == 0)  # type: ignore[arg-type]

    @classmethod
    def of(cls, system: System, capacity: int, wanted: Any) -> "ActiveSet":
        """The wanted columns, less each one that depends on those before it."""

        def waiting(active: Any) -> Any:
            return wanted & active.candidates

        return repeat_while(
            lambda active: waiting(active).any(),
            lambda active: active.enter(system, waiting(active).argmax().astype(np.int32))[0],
            cls.empty(system, capacity),
        )

    @property
    def members(self) -> Any:
        return self.slot_of >= 0

    @property
    def candidates(self) -> Any:
        return ~(self.members | self.blocked)

    @property
    def full(self) -> Flag:
        return self.count == len(self.basis)

    @property
    def _used(self) -> Floats:
        return self.basis[: self.count] if isinstance(self.basis, np.ndarray) else self.basis

    @property
    def images(self) -> Floats:
        return self._used[:, : -len(self.basis)]

    @property
    def directions(self) -> Floats:
        return self._used[:, -len(self.basis) :]

    def by_column(self, by_slot: Floats) -> Floats:
        return by_slot[..., self.slot_of] * self.members

    def combine(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The fitted values and the coefficients of combinations of the directions."""
        both = matmul(coordinates, self._used)
        return both[..., : -len(self.basis)], self.by_column(both[..., -len(self.basis) :])

    def fit(self, system: System) -> tuple[Floats, PerColumn]:
        return self.combine(matmul(self.images, system.target))

    def variances(self) -> PerColumn:
        """The diagonal of the inverse of the members' Gram matrix."""
        return self.by_column(sum_squares(self.directions))

    def toggle(self, system: System, column: Count) -> tuple["ActiveSet", Floats]:
        """The new set, and the unit vector of fitted values that it gained or lost; 0 if nothing changed."""
        return either(self.slot_of[column] >= 0, lambda: self.leave(system, column), lambda: self.enter(system, column))

    def enter(self, system: System, column: Count) -> tuple["ActiveSet", Floats]:
        xp, m, slot = namespace(self.basis), len(system.rows), self.column_at.argmin().astype(np.int32)
        column_at = with_entry(self.column_at.copy(), slot, column)
        metric = xp.concatenate([xp.ones_like(system.target), system.ridge[column_at]])
        vector = xp.concatenate([system.rows[:, column], xp.arange(len(column_at)) == slot])
        # Orthogonalising twice is as accurate as Householder QR, and so is once if little cancels.
        for _ in range(2):
            vector -= matmul(matmul(self._used, vector * metric), self._used)
            length = xp.sqrt(matmul(vector, vector * metric))
            if xp is np and length > 0.5:
                break
        noise = system.noise[column_at] * vector[m:]
        stands_out = (length**2 > matmul(noise, noise)) & ~self.full

        def added() -> tuple[ActiveSet, Floats]:
            row = vector / length
            basis, slot_of = with_entry(self.basis, self.count, row), with_entry(self.slot_of.copy(), column, slot)
            return ActiveSet(basis, self.count + 1, column_at, slot_of, self.blocked), row[:m]

        def refused() -> tuple[ActiveSet, Floats]:
            blocked = with_entry(self.blocked.copy(), column, True)
            return ActiveSet(self.basis, self.count, self.column_at, self.slot_of, blocked), xp.zeros_like(vector[:m])

        return either(stands_out, added, refused)

    def leave(self, system: System, column: Count) -> tuple["ActiveSet", Floats]:
        """A reflection gathers the column into the last direction, which is then dropped."""
        xp, m, slot, last = namespace(self.basis), len(system.rows), self.slot_of[column], self.count - 1
        used = self._used
        loadings = used[:, m + slot]
        normal = loadings + (xp.arange(len(used)) == last) * xp.copysign(sum_squares(loadings) ** 0.5, loadings[last])
        used -= normal[:, None] * (matmul(normal, used) * (2 / matmul(normal, normal)))
        basis = self.basis if xp is np else used
        lost = basis[last, :m].copy()
        basis = with_entry(with_entry(basis, last, 0), (slice(None), m + slot), 0)
        column_at, slot_of = with_entry(self.column_at.copy(), slot, -1), with_entry(self.slot_of.copy(), column, -1)
        return ActiveSet(basis, last, column_at, slot_of, system.unit == 0), lost
