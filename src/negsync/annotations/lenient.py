"""Reads the JSON of an annotation as people type it."""

import re
from typing import Any

import yaml

from negsync.config.documents import DocumentError, compose, is_null
from negsync.config.values import DNS_LABEL

_MAX_BYTES = 64 << 10
_MAX_DEPTH = 10
# A quoted string, which stays as it is, or a colon that YAML would take for part of a word. The closing quote
# is optional, or an unclosed string would be scanned again from each escaped quote in it.
_TIGHT_COLON = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'[^']*')|:(?=\S)""", re.DOTALL)


class AnnotationError(ValueError):
    """Names the cause, without naming the annotation."""


class Pairs(list[tuple[str, Any]]):
    """An object's entries, with repeated keys kept so that they can be refused."""


def read_lenient(text: str) -> Any:
    """Objects become `Pairs`, arrays lists, null None, and every other value its text."""
    if len(text.encode(errors="replace")) > _MAX_BYTES:
        raise AnnotationError("it is larger than 64 KiB")
    text = text.replace("\ufeff", "").replace("\u00a0", " ").replace("\t", " ").strip()
    if not text:
        raise AnnotationError("its value is empty")
    if re.search("[\u2018\u2019\u201c-\u201f]", text):
        raise AnnotationError('it has curly quotes; retype them as plain " quotes')
    text = _TIGHT_COLON.sub(lambda match: match[1] or ": ", text)
    try:
        documents = compose(text, max_depth=_MAX_DEPTH, aliases=False)
    except DocumentError as error:
        raise AnnotationError(f"it does not parse: {error}") from None
    if len(documents) > 1:
        raise AnnotationError("it holds more than one document")
    if not documents and text.lower() != "null":
        raise AnnotationError("its value is empty")
    return _value(documents[0]) if documents else None


def pairs_of(value: Any, what: str) -> Pairs:
    if value is None:
        return Pairs()
    if not isinstance(value, Pairs):
        raise AnnotationError(f"{what} must be an object in braces, not {shown(value)}")
    return value


def fields_of(value: Any, what: str) -> dict[str, Any]:
    """Returns an object's fields, with their keys in lower case."""
    fields = {}
    for key, field in pairs_of(value, what):
        if key.lower() in fields:
            raise AnnotationError(f"{what} has the key {shown(key)} twice")
        fields[key.lower()] = field
    return fields


def port_of(key: str) -> int | str:
    """A Service port's number or name."""
    if re.fullmatch(r"[0-9]{1,9}", key) and 1 <= int(key) <= 65535:
        return int(key)
    if not key.isdigit() and re.fullmatch(DNS_LABEL, key.lower()):
        return key.lower()
    raise AnnotationError(f"{shown(key)} is not a port: use a Service port's number (1 to 65535) or name")


def shown(value: Any) -> str:
    if isinstance(value, list):
        return "an object" if isinstance(value, Pairs) else "a list"
    return repr(str(value)[:70])


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise AnnotationError(
                "a key is not plain text; is there a brace too many, or a template left in?"
            )
        for key, value in node.value:
            # YAML reads {"exposed_ports"} and {"exposed_ports":} as null, which would release every NEG.
            if value.value == "" and is_null(value):
                raise AnnotationError(f"{shown(key.value)} has no value")
        return Pairs((key.value.strip(), _value(value)) for key, value in node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    return None if is_null(node) else node.value
