"""Assertions on state that changes in the background.

A check returns a value that must be truthy, or is a `def` of `assert` statements that returns None.
A lambda or a method that returns None has failed: it looked for something and found nothing.
"""

import inspect
import time


def eventually(check, timeout=30, interval=0.05):
    """Waits until the check passes, and returns its value. A LookupError counts as "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            return require(check)
        except (AssertionError, LookupError) as error:
            if time.monotonic() >= deadline:
                error.add_note(f"still so after {timeout} s")
                raise
        time.sleep(interval)


def consistently(check, seconds=1, interval=0.05):
    """Fails as soon as the check does, within that time."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        value = require(check)
        if time.monotonic() >= deadline:
            return value
        time.sleep(interval)


def require(check):
    """Returns the check's value, or raises if it has failed."""
    __tracebackhide__ = True
    value = check()
    only_asserts = value is None and inspect.isfunction(check) and check.__name__ != "<lambda>"
    if value or only_asserts:
        return value
    raise AssertionError(f"{getattr(check, '__qualname__', check)} returned {value!r}")
