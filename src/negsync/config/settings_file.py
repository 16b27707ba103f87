"""Reads the `--config` file into the text that each flag would have."""

import json
from collections.abc import Iterator, Mapping

import yaml

from negsync.config.documents import DocumentError, compose, is_null, line_of, read_text
from negsync.config.values import did_you_mean
from negsync.model.errors import NegsyncError

_MAX_NODES = 50_000
# The leader publishes the settings in an annotation, and Kubernetes stores none that is longer than this.
_MAX_CHARACTERS = 256 << 10


def read_settings_file(path: str, known: Mapping[str, str | None]) -> dict[str, tuple[str, str]]:
    """Returns each setting's text and where it is in the file, by flag name.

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
                if (name := _flag_name(key)) not in known:
                    cause = f"there is no setting {_scalar(key)[:70]!r}{did_you_mean(name, known)}"
                    raise DocumentError(cause, line_of(key))
                as_text = _json_text if name == "classes" else _flag_text
                text = None if is_null(value) else as_text(value, room).strip() or known[name]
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


def read_list_of_maps(text: str) -> list[dict[str, str]]:
    """Reads the JSON of a flag, and turns each value in it into the text that a flag would have."""
    try:
        documents = compose(text, max_nodes=_MAX_NODES)
        return [each for document in documents for each in _maps(document, _MAX_CHARACTERS)]
    except DocumentError as error:
        raise ValueError(error.cause) from None


def _json_text(node: yaml.Node, room: int) -> str:
    # A list that was pasted from a flag or a variable is JSON already.
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node)
    return json.dumps(list(_maps(node, room)), separators=(",", ":"))


def _maps(node: yaml.Node, room: int) -> Iterator[dict[str, str]]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [None]
    for item in items:
        if not isinstance(item, yaml.MappingNode):
            raise DocumentError('expected a list such as [{"name": "europe"}]', line_of(item or node))
        texts: dict[str, str] = {}
        for key, value in item.value:
            if (name := _flag_name(key)) in texts:
                raise DocumentError(f"{name[:70]} is set twice in one class", line_of(key))
            texts[name] = _flag_text(value, room).strip()
            room -= len(name) + len(texts[name])
        yield texts


def _flag_name(key: yaml.Node) -> str:
    return _scalar(key).lstrip("-").replace("_", "-").lower()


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
