"""Reads manifests as kubectl does, and remembers the line of every field."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from negsync.config.documents import DocumentError, compose, is_null, line_of, read_text
from negsync.model.errors import NegsyncError

FieldPath = tuple[str | int, ...]

# No field that negsync reads is deeper than this, and the paths of deeper ones would take too much memory.
_LONGEST_PATH = 16

_MERGE, _TEXT = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:str"
# Kubernetes reads YAML 1.1, without its dates and its numbers in base 60.
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
# What JSON allows in a string and YAML does not: surrogate pairs, controls and line separators.
_JSON_ONLY = re.compile(r"\\\\|(?:\\u[dD][89a-fA-F]..){2}|[\x7f-\x9f\u2028\u2029\ufeff]")


class ManifestError(NegsyncError):
    def __init__(self, file: str, line: int | None, cause: str) -> None:
        super().__init__(f"{file}, line {line}: {cause}" if line else f"{file} {cause}")
        self.file, self.line, self.cause = file, line, cause


@dataclass(frozen=True)
class Manifest:
    file: str
    # The object as JSON would hold it. Its values may have types that Kubernetes would refuse.
    body: dict[str, Any]
    lines: dict[FieldPath, int]
    # Keys that were given twice. As in kubectl, the last one counts.
    repeated: tuple[FieldPath, ...]

    @property
    def is_service(self) -> bool:
        return self.body.get("kind") == "Service" and self.body.get("apiVersion") in ("v1", None)

    def line(self, *path: str | int) -> int:
        """The line of that field, or else of the nearest field that contains it."""
        return self.lines.get(path) or self.line(*path[:-1])


def manifest_files(paths: Iterable[str], recursive: bool) -> list[str]:
    """Replaces each directory with its YAML and JSON files."""
    files = []
    for path in paths:
        found = list(_files_in(path, recursive)) if path != "-" and os.path.isdir(path) else [path]
        if not found:
            raise NegsyncError(f"{path} has no .yaml, .yml or .json file; -R reads subdirectories too")
        files += found
    # A file that is read twice would seem to define each of its Services twice.
    return list({os.path.abspath(file): file for file in files}.values())


def _files_in(directory: str, recursive: bool) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise NegsyncError(f"{directory} cannot be read: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path, recursive) if recursive else ()
        elif entry.name.endswith((".yaml", ".yml", ".json")):
            yield entry.path


def read_services(path: str, default_namespace: str) -> list[Manifest]:
    """The Services of a file, each with a namespace. `-` is standard input."""
    return [each for each in read_manifests(path, default_namespace) if each.is_service]


def read_manifests(path: str, default_namespace: str) -> list[Manifest]:
    file = "standard input" if path == "-" else path
    try:
        found = [
            manifest
            for document, offset in _documents(read_text(path))
            for manifest in _objects(file, document, offset)
        ]
    except DocumentError as error:
        raise ManifestError(file, error.line, error.cause) from None
    for manifest in found:
        metadata = manifest.body.get("metadata")
        if isinstance(metadata, dict) and metadata.get("namespace") in (None, ""):
            metadata["namespace"] = default_namespace
    return found


def _documents(text: str) -> Iterator[tuple[yaml.Node, int]]:
    """Yields each document, with the number of lines before the piece of text that it was read from."""
    offset = 0
    for piece in _json_pieces(text) or [text]:
        try:
            yield from ((document, offset) for document in compose(piece))
        except DocumentError as error:
            raise DocumentError(error.cause, offset + (error.line or 1)) from None
        offset += piece.count("\n")


def _json_pieces(text: str) -> list[str]:
    """Splits a series of JSON values, as jq prints them, into valid YAML texts. Other text gives none."""
    decoder, pieces, start = json.JSONDecoder(), [], 0
    while (space := _JSON_SPACE.match(text, start)) and space.end() < len(text):
        if text[space.end()] not in "{[":
            return []
        try:
            _, end = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            return []
        pieces.append(_JSON_ONLY.sub(_yaml_escape, text[start:end].replace("\t", " ")))
        start = end
    return pieces


def _yaml_escape(match: re.Match[str]) -> str:
    return "".join(f"\\U{ord(character):08x}" for character in json.loads(f'"{match[0]}"'))


def _objects(file: str, document: yaml.Node, offset: int) -> Iterator[Manifest]:
    pending = [(document, "")]
    while pending:
        node, kind_of_item = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, kind_of_item) for item in reversed(node.value) if not is_null(item)]
            continue
        if not isinstance(node, yaml.MappingNode):
            raise DocumentError(
                "expected a Kubernetes object, with kind and metadata", offset + line_of(node)
            )
        reader = _Reader(offset, line_of(node))
        fields = {key: value for key, (_, value) in reader.entries(node, None).items()}
        kind = str(fields["kind"].value) if isinstance(fields.get("kind"), yaml.ScalarNode) else ""
        if kind.endswith("List") and "items" in fields:
            # The API server's own lists leave the kind out of their items.
            pending += [] if is_null(fields["items"]) else [(fields["items"], kind.removesuffix("List"))]
        else:
            body = ({"kind": kind_of_item} if kind_of_item else {}) | reader.value(node, ())
            yield Manifest(file, body, reader.lines, tuple(reader.repeated))


class _Reader:
    def __init__(self, offset: int, first_line: int) -> None:
        self._offset = offset
        self.lines: dict[FieldPath, int] = {(): offset + first_line}
        self.repeated: list[FieldPath] = []

    def value(self, node: yaml.Node, path: FieldPath) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {
                key: self._field(value, (*path, key), key_node)
                for key, (key_node, value) in self.entries(node, path).items()
            }
        if isinstance(node, yaml.SequenceNode):
            return [self._field(item, (*path, index), item) for index, item in enumerate(node.value)]
        return _scalar(node)

    def entries(self, node: yaml.Node, path: FieldPath | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's keys and values, with those that `<<` brings in."""
        if not isinstance(node, yaml.MappingNode):
            raise DocumentError("<< needs a map, or a list of maps", self._offset + line_of(node))
        merged, own = {}, {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for source in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    merged.update(self.entries(source, None))
                continue
            if not isinstance(key, yaml.ScalarNode):
                cause = "a key is not plain text; if this is a template, render it first"
                raise DocumentError(cause, self._offset + line_of(key))
            if key.value in own and path is not None and len(path) < _LONGEST_PATH:
                self.repeated.append((*path, key.value))
            own[key.value] = (key, value)
        return merged | own

    def _field(self, node: yaml.Node, path: FieldPath, start: yaml.Node) -> Any:
        """`start` is the node whose line the field has: its key, or the item of a list."""
        if len(path) <= _LONGEST_PATH:
            self.lines[path] = self._offset + line_of(start)
        return self.value(node, path)


def _scalar(node: Any) -> object:
    text: str = node.value
    # A node is longer than its text when it has a tag or an anchor in front.
    tagged_as_text = node.tag == _TEXT and node.end_mark.index - node.start_mark.index > len(text)
    if node.style or tagged_as_text:
        return text
    if is_null(node):
        return None
    digits = text.replace("_", "") if text[:1] != "_" else text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    if _FLOAT.fullmatch(digits):
        # kubectl sends 80.0 as 80.
        return int(number) if (number := float(digits)).is_integer() else number
    return _BOOLEANS.get(text, text)
