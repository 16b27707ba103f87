"""Recognises annotation keys that were meant for negsync, but are misspelt."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from negsync.model import keys

# GKE and Autoneg write these, so they are no misspellings of the keys that they resemble.
_FOREIGN_STATUS_KEYS = (keys.GKE_NEG_STATUS, "controller.autoneg.dev/neg-status")
_FORMER_AUTONEG = "anthos.cft.dev/autoneg"
# A comparison is slow, and a Service may have thousands of annotations. So only the first few keys that
# have one of these parts are compared.
_RESEMBLES = re.compile("neg|syn|hybr|google", re.IGNORECASE)
_MOST_COMPARED = 40


def misspelt_among(typed: Iterable[str]) -> list[str]:
    """The keys that are misspelt, or would be with `--read-gke-annotations`."""
    compared = islice(filter(_RESEMBLES.search, typed), _MOST_COMPARED)
    return [key for key in compared if meant_key(key, True) is not None]


def misspelling(key: str, reads_gke: bool) -> str | None:
    """Says what to write instead. None for a key that is right, or that belongs to another program."""
    if (meant := meant_key(key, reads_gke)) is None:
        return None
    if key == keys.INJECT:
        return f"{key} is not an annotation; make it a label of the pod template or of the namespace"
    return f"{key} is not an annotation that negsync reads; " + (
        f"did you mean {meant}?" if meant else "remove it"
    )


@lru_cache(maxsize=4096)
def meant_key(key: str, reads_gke: bool) -> str | None:
    """The key that a misspelt one resembles. Empty if it has negsync's prefix but resembles none."""
    if key in (*keys.SERVICE_ANNOTATIONS, *keys.GKE_ANNOTATIONS, *_FOREIGN_STATUS_KEYS):
        return None
    key = key.lower().replace("_", "-")
    prefix, _, name = key.rpartition("/")
    if name == "hybrid-neg":
        return keys.NEG
    if reads_gke and key == _FORMER_AUTONEG:
        return keys.AUTONEG
    is_ours = prefix == "negsync" or prefix.startswith("negsync.")
    known = (*keys.SERVICE_ANNOTATIONS, *(keys.GKE_ANNOTATIONS if reads_gke else ()))
    close = difflib.get_close_matches(keys.PREFIX + name if is_ours else key, known, 1, 0.86)
    return close[0] if close else "" if is_ours else None
