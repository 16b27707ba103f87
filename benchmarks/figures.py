"""A measured figure for each controller, beside its floor and its target."""

from collections.abc import Callable
from dataclasses import dataclass

# One number for each controller, this checkout's first. None where a controller takes no part.
Values = tuple[float | None, ...]


def combine(function: Callable[..., float], *columns: Values) -> Values:
    return tuple(None if None in each else function(*each) for each in zip(*columns, strict=True))


def ratio(numerator: Values, denominator: Values) -> Values:
    return combine(lambda a, b: a / b, numerator, denominator)


def minus(more: Values, less: Values) -> Values:
    return combine(lambda a, b: a - b, more, less)


@dataclass(frozen=True)
class Figure:
    work: str
    values: Values
    unit: str
    # The most that this checkout's figure may be.
    target: float | None = None
    floor: float | None = None

    @property
    def missed(self) -> bool:
        return self.target is not None and self.values[0] > self.target

    def __str__(self) -> str:
        numbers = (*self.values, self.floor, self.target)
        cells = ("" if each is None else f"{each:.4g} {self.unit}" for each in numbers)
        return row(self.work, *cells, "MISSED" if self.missed else "")


def row(work: str, *cells: str) -> str:
    return f"{work:<66}" + "".join(f"{cell:>12}" for cell in cells)
