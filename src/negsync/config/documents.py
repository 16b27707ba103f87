"""Reads YAML and JSON as people save them, and refuses what would exhaust the process."""

import os
import sys
from collections.abc import Iterator

import yaml

from negsync.model.errors import NegsyncError

MAX_FILE_BYTES = 16 << 20
_MAX_DEPTH = 100
_MAX_ALIASED_NODES = 100_000
# A long text counts as many nodes, so that aliases add at most one more file's worth.
_CHARACTERS_PER_NODE = MAX_FILE_BYTES // _MAX_ALIASED_NODES

# The C parser is ten times as fast, and unlike the Python one it takes tabs in JSON.
Loader: type[yaml.SafeLoader] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class DocumentError(NegsyncError):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.cause = cause
        self.line = line


class _TextReader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """JSON allows characters that YAML does not. The caller escapes them before the text is parsed."""


def read_text(path: str) -> str:
    """`-` is standard input."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError("is larger than 16 MiB")
    if b"\0\0" in data[:4]:
        raise DocumentError("is UTF-32 or binary data; save it as UTF-8")
    try:
        # PyYAML picks the encoding by the byte-order mark. It keeps the mark, and appends a NUL.
        return str(_TextReader(data).prefix(len(data) + 1)).removeprefix("\ufeff").removesuffix("\0")
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise DocumentError("is not UTF-8 text; save it as UTF-8", line) from None


def compose(text: str, *, max_depth: int = _MAX_DEPTH, aliases: bool = True) -> list[yaml.Node]:
    """The documents that are not empty, as nodes, which keep each value's spelling and line."""
    try:
        _check_size(yaml.parse(text, Loader), max_depth, aliases)
        return [node for node in yaml.compose_all(text, Loader) if not is_null(node)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if mark is None:
            raise DocumentError(cause) from None
        # The parser puts the end of the text on a line after the last.
        lines = text.splitlines()[: mark.line + 1] or [""]
        raise DocumentError(cause + _advice(lines[-1]), len(lines)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise DocumentError(str(error).splitlines()[0]) from None


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _advice(line: str) -> str:
    """The parser does not say which character it stumbled on, and some cannot be seen."""
    if line.lstrip(" ").startswith("\t"):
        return "; indent with spaces, not tabs"
    if line.lstrip().startswith("```"):
        return "; remove the Markdown fence"
    return ""


def _check_size(events: Iterator[yaml.Event], max_depth: int, aliases: bool) -> None:
    """Counts the nodes that aliases would expand to, without expanding them."""
    count = aliased = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.AliasEvent):
            if not aliases:
                raise DocumentError("YAML aliases are not allowed", line)
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise DocumentError("a YAML alias refers to itself", line)
            size = sizes.get(event.anchor, 1)
            count, aliased = count + size, aliased + size
            if aliased > _MAX_ALIASED_NODES:
                raise DocumentError("its YAML aliases expand to too much data", line)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            count += 1
            if len(open_collections) > max_depth:
                raise DocumentError(f"it is nested deeper than {max_depth} levels", line)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = 1 + len(event.value) // _CHARACTERS_PER_NODE
            count += size
