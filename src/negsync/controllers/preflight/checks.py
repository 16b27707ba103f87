"""The outcome of one check."""

from dataclasses import dataclass
from enum import StrEnum


class Result(StrEnum):
    OK = "ok"
    # The controller runs, but something else is lost or at risk.
    WARNING = "warning"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    detail: str


class Inconclusive(Check):
    """An outage or an earlier check's failure kept the check from showing whether the setting is right."""
