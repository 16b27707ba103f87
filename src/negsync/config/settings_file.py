"""Reads the `--config` file into the text that each flag would have."""

import difflib

import yaml

from negsync.config.documents import DocumentError, compose, is_null, line_of, read_text
from negsync.model.errors import NegsyncError


def read_settings_file(path: str, known: list[str]) -> dict[str, tuple[str, str]]:
    """Returns each setting's text and its place in the file, by flag name."""
    given: dict[str, tuple[str, str]] = {}
    try:
        # Text that was copied from a web page has no-break spaces.
        for document in compose(read_text(path).replace("\u00a0", " ")):
            if not isinstance(document, yaml.MappingNode):
                raise DocumentError("expected settings such as `project-id: my-project`", line_of(document))
            for key, value in document.value:
                text, name = _flag_text(value), _flag_name(key, known)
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


def _flag_text(node: yaml.Node) -> str:
    if isinstance(node, yaml.SequenceNode):
        return ",".join(_flag_text(item) for item in node.value)
    if isinstance(node, yaml.MappingNode):
        return ",".join(
            f"{_scalar(key)}={_scalar(item)}"
            for key, value in node.value
            for item in (value.value if isinstance(value, yaml.SequenceNode) else [value])
        )
    return _scalar(node)


def _scalar(node: yaml.Node) -> str:
    """As it was typed: `cluster-id: 0123` is not the number 83."""
    if not isinstance(node, yaml.ScalarNode):
        raise DocumentError("expected a plain value here", line_of(node))
    if node.tag.startswith("!"):
        # `service-selector: !canary` is a tag with no value, and would select every Service.
        raise DocumentError("put a value that starts with ! in quotes", line_of(node))
    return "" if is_null(node) else str(node.value)
