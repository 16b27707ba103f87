"""Reads YAML and JSON as people save them, and refuses what would exhaust the process."""

import os
import re
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from negsync.model.errors import NegsyncError

MAX_FILE_BYTES = 16 << 20
_MAX_DEPTH = 100
_MAX_ALIASED_NODES = 100_000

# The C parser is ten times as fast, and unlike the Python one it takes tabs in JSON.
_LOADER = yaml.CSafeLoader
# What a line that does not parse may look like, and the mistake that it then probably has.
_COMMON_MISTAKES = (
    (r"^\s*```", "this is neither YAML nor JSON; remove the Markdown fence"),
    (r"^\s*(//|/\*)", "JSON and YAML have no such comments; remove it"),
    (r"""^\s*\{\{(?!\s*["'])""", "this is a template; render it first"),
    (r"^ *\u00a0|:\u00a0", "there is a no-break space; retype it as a plain one"),
    (r"^ *\t+[\w-]", "indent with spaces, not tabs"),
)


class DocumentError(NegsyncError):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.cause = cause
        self.line = line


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
        return data.decode("utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DocumentError("is not UTF-8 text; save it as UTF-8", line) from None


def compose(
    text: str, *, max_depth: int = _MAX_DEPTH, max_nodes: int = sys.maxsize, aliases: bool = True
) -> list[yaml.Node]:
    """The documents that are not empty, as nodes, which keep each value's spelling and line."""
    try:
        _check_size(yaml.parse(text, _LOADER), max_depth, max_nodes, aliases)
        return [node for node in yaml.compose_all(text, _LOADER) if not is_null(node)]
    except yaml.MarkedYAMLError as error:
        # The parser puts the end of the text on a line after the last.
        lines = text.splitlines()[: error.problem_mark.line + 1] if error.problem_mark else []
        # The parser reads ahead, so it can meet its own, higher limit before ours is checked.
        if "nesting depth" in str(error.problem):
            raise _too_deep(max_depth, len(lines)) from None
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise _common_mistake(lines) or DocumentError(cause, len(lines)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise DocumentError(str(error).splitlines()[0]) from None


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _common_mistake(lines: list[str]) -> DocumentError | None:
    """The parser only says what it expected, and often a line or two after the mistake."""
    for number in range(len(lines), max(0, len(lines) - 3), -1):
        for pattern, cause in _COMMON_MISTAKES:
            if re.search(pattern, lines[number - 1]):
                return DocumentError(cause, number)
    return None


@dataclass(slots=True)
class _Size:
    """How large a node would be with its aliases expanded."""

    nodes: int = 1
    characters: int = 0
    # How many levels of lists and maps it has.
    depth: int = 0

    def add(self, child: "_Size") -> None:
        self.nodes += child.nodes
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


def _check_size(events: Iterator[yaml.Event], max_depth: int, max_nodes: int, aliases: bool) -> None:
    """Measures what aliases and merge keys would expand to, without expanding them."""
    aliased, written = _Size(nodes=0), 0
    anchored: dict[str | None, _Size] = {}
    # The lists and maps that have begun and not yet ended. The first entry stands for the whole file.
    parents = [_Size()]
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            ended = parents.pop()
            parents[-1].add(ended)
        if not isinstance(event, yaml.NodeEvent):
            continue
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.AliasEvent):
            size = anchored.get(event.anchor, _Size())
            aliased.add(size)
            if cause := _refuse_alias(size, parents, aliased, aliases):
                raise DocumentError(cause, line)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchored[event.anchor] = _Size(characters=len(event.value))
        else:
            size = anchored[event.anchor] = _Size(depth=1)
        if len(parents) - 1 + size.depth > max_depth:
            raise _too_deep(max_depth, line)
        if (written := written + 1) > max_nodes:
            raise DocumentError(f"it has more than {max_nodes:,} values", line)
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(size)
        else:
            parents[-1].add(size)


def _refuse_alias(target: _Size, parents: list[_Size], aliased: _Size, allowed: bool) -> str | None:
    if not allowed:
        return "YAML aliases are not allowed"
    if any(target is parent for parent in parents):
        return "a YAML alias refers to itself"
    if aliased.nodes > _MAX_ALIASED_NODES:
        return f"its YAML aliases expand to too much data: more than {_MAX_ALIASED_NODES:,} values"
    if aliased.characters > MAX_FILE_BYTES:
        return f"its YAML aliases expand to too much data: more than {MAX_FILE_BYTES >> 20} MiB"
    return None


def _too_deep(max_depth: int, line: int | None) -> DocumentError:
    return DocumentError(f"it is nested deeper than {max_depth} levels", line)
