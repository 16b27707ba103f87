"""Kubernetes label selectors, matched locally."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

_KEY = r"(?P<key>[A-Za-z0-9][-\w./]*)"
_FORMS = (
    re.compile(rf"(?P<operator>!?)\s*{_KEY}"),
    re.compile(rf"{_KEY}\s*(?P<operator>==|=|!=)\s*(?P<values>[-\w.]*)"),
    re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?P<values>[-\w.,\s]+)\)"),
)
_MOST_CHARACTERS = 4096
_MOST_REQUIREMENTS = 20


@dataclass(frozen=True)
class Requirement:
    key: str
    # None accepts any value.
    values: frozenset[str] | None = None
    negated: bool = False

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True)
class Selector:
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    @classmethod
    def parse(cls, text: str) -> "Selector":
        """Reads the form that `kubectl -l` takes."""
        terms = re.split(r",(?![^(]*\))", text) if text.strip() else []
        requirements = tuple(_requirement(term.strip()) for term in terms)
        allowed: dict[str, frozenset[str]] = {}
        for each in requirements:
            if each.values is not None and not each.negated:
                allowed[each.key] = allowed.get(each.key, each.values) & each.values
                if not allowed[each.key]:
                    raise ValueError(f"{text!r} matches nothing; for a choice, write {each.key} in (a,b)")
        return cls(requirements)


@lru_cache(maxsize=256)
def parse_node_selector(text: str) -> Selector:
    """Any tenant can write this selector, and it is matched with every Node, so its size is limited."""
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"it has more than {_MOST_CHARACTERS} characters; give the Nodes a label to select")
    selector = Selector.parse(text)
    if len(selector.requirements) > _MOST_REQUIREMENTS:
        raise ValueError(f"it has more than {_MOST_REQUIREMENTS} terms; give the Nodes a label to select")
    return selector


def _requirement(term: str) -> Requirement:
    match = next(filter(None, (form.fullmatch(term) for form in _FORMS)), None)
    if match is None:
        raise ValueError(f"{term!r} is not a label selector such as team=shop or tier in (a,b)")
    listed = match.groupdict().get("values")
    values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
    return Requirement(match["key"], values, negated=match["operator"] in ("!", "!=", "notin"))
