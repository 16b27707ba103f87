"""Reads the `--config` file into the text that each flag would have."""

import difflib
from collections.abc import Iterator, Mapping

import yaml

from negsync.config.documents import DocumentError, compose, is_null, line_of, read_text
from negsync.model.errors import NegsyncError

_MAX_NODES = 50_000
# The leader publishes the settings in an annotation, and Kubernetes stores none that is longer than this.
_MAX_CHARACTERS = 256 << 10


def read_settings_file(path: str, known: Mapping[str, str | None]) -> dict[str, tuple[str, str]]:
    """Returns each setting's text and its place in the file, by flag name.

    `known` has the text that an empty value stands for in each setting, or None if it may not be empty.
    """
    given: dict[str, tuple[str, str]] = {}
    room = _MAX_CHARACTERS
    try:
        # Text that was copied from a web page has no-break spaces.
        for document in compose(read_text(path).replace("\u00a0", " "), max_nodes=_MAX_NODES):
            if not isinstance(document, yaml.MappingNode):
                raise DocumentError("expected settings such as `project-id: my-project`", line_of(document))
            for key, value in document.value:
                name = _flag_name(key, list(known))
                text = None if is_null(value) else _flag_text(value, room).strip() or known[name]
                if text is None:
                    raise DocumentError(f"{name} has no value; give it one, or remove the key", line_of(key))
                room -= len(text)
                if name in given:
                    raise DocumentError(f"{name} is set twice", line_of(key))
                given[name] = (text, f"{path}, line {line_of(key)}: {name}")
        return given
    except DocumentError as error:
        where = f"{path}, line {error.line}" if error.line else f"--config {path}"
        raise NegsyncError(f"{where}: {error.cause}") from None


def _flag_name(key: yaml.Node, known: list[str]) -> str:
    name = _scalar(key).lstrip("-").replace("_", "-").lower()
    if name not in known:
        close = difflib.get_close_matches(name[:70], known, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise DocumentError(f"there is no setting {_scalar(key)[:70]!r}{hint}", line_of(key))
    return name


def _flag_text(node: yaml.Node, room: int) -> str:
    """Stops as soon as the text outgrows `room`: a map repeats each key for every one of its values."""
    items = []
    for item in _items(node):
        if (room := room - len(item) - 1) < 0:
            cause = f"the settings come to more than {_MAX_CHARACTERS >> 10} KiB when written as flags"
            raise DocumentError(cause, line_of(node))
        items.append(item)
    return ",".join(items)


def _items(node: yaml.Node) -> Iterator[str]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            if not isinstance(item, yaml.CollectionNode) and not _scalar(item).strip():
                raise DocumentError("this entry is empty; fill it in, or remove it", line_of(item))
            yield from _items(item)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if not items:
                # Dropping the key could leave the setting empty, which would read as no limit.
                yield f"{_scalar(key)}="
            for item in items:
                if is_null(item):
                    cause = f"{_scalar(key)[:70]} has no value; give it one, or remove the key"
                    raise DocumentError(cause, line_of(key))
                yield f"{_scalar(key)}={_scalar(item)}"
    else:
        yield _scalar(node)


def _scalar(node: yaml.Node) -> str:
    """As it was typed: `cluster-id: 0123` is not the number 83."""
    if not isinstance(node, yaml.ScalarNode):
        raise DocumentError("expected a plain value here", line_of(node))
    if node.tag.startswith("!"):
        # `service-selector: !canary` is a tag with no value, and would select every Service.
        raise DocumentError("put a value that starts with ! in quotes", line_of(node))
    return "" if is_null(node) else str(node.value)
