"""Recognises annotation keys that were meant for negsync, but are misspelt."""

import difflib
from functools import lru_cache

from negsync.model import keys


@lru_cache(maxsize=4096)
def misspelling(key: str) -> str | None:
    """Says what to write instead. None for a key that is right, or that belongs to another program."""
    if key not in keys.SERVICE_ANNOTATIONS and (hint := _hint_for(key)):
        return f"{key} is not an annotation that negsync reads; {hint}"
    return None


def _hint_for(key: str) -> str | None:
    key = key.lower().replace("_", "-")
    prefix, _, name = key.rpartition("/")
    if name == "hybrid-neg":
        return f"did you mean {keys.NEG}?"
    is_ours = prefix == "negsync" or prefix.startswith("negsync.")
    if close := difflib.get_close_matches(
        keys.PREFIX + name if is_ours else key, keys.SERVICE_ANNOTATIONS, 1, 0.86
    ):
        return f"did you mean {close[0]}?"
    return "remove it" if is_ours else None
