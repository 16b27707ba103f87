"""Settings declared once, as fields, and read from flags, then the environment, then a file."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from negsync.model.errors import NegsyncError

S = TypeVar("S")
# Each setting's text by its flag's name, with where it was found, for error messages.
Given = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Option:
    metavar: str
    parse: Callable[[str], Any]
    default: str
    help: str
    # The Go controller has it too, so `run` also reads it from the variable with no prefix.
    from_go: bool
    # It describes this process's surroundings, so it is never published to, or taken from, the Lease.
    local: bool


def option(
    metavar: str,
    parse: Callable[[str], Any],
    default: str,
    help: str,
    *,
    unset: object = "",
    from_go: bool = False,
    local: bool = False,
) -> Any:
    """A settings field. With no `default`, its value is `unset`."""
    declared = Option(metavar, parse, default, help, from_go, local)
    return field(default_factory=lambda: parse(default) if default else unset, metadata={"option": declared})


def options_of(settings: type[Any]) -> dict[str, Option]:
    """By flag name, without the dashes."""
    return {each.name.replace("_", "-"): each.metadata["option"] for each in fields(settings)}


def variable_of(flag: str) -> str:
    return "NEGSYNC_" + flag.upper().replace("-", "_")


def gather(
    settings: type[Any],
    flags: Mapping[str, str | None],
    environ: Mapping[str, str],
    *,
    bare_names: bool = False,
) -> Given:
    """`flags` may hold `config`, the path of a settings file."""
    options = options_of(settings)
    path = flags.get("config") or environ.get(variable_of("config"))
    given = _read_file(path, list(options)) if path else {}
    for name, declared in options.items():
        variables = [variable_of(name)]
        if bare_names and declared.from_go:
            variables.insert(0, variable_of(name).removeprefix("NEGSYNC_"))
        for variable in variables:
            if environ.get(variable):
                given[name] = (environ[variable], variable)
        if (text := flags.get(name)) is not None:
            given[name] = (text, f"--{name}")
    return given


def build(settings: type[S], given: Given) -> S:
    options = options_of(settings)
    values = {}
    for name, (text, origin) in given.items():
        if text.strip():
            try:
                values[name.replace("-", "_")] = options[name].parse(text.strip())
            except ValueError as error:
                raise NegsyncError(f"{origin}: {_shortened(str(error))}") from None
    return settings(**values)


def shareable(settings: type[Any], texts: Mapping[str, str]) -> dict[str, str]:
    """Those of the settings that mean the same on any machine."""
    options = options_of(settings)
    return {name: text for name, text in texts.items() if name in options and not options[name].local}


def suggestion(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _shortened(message: str) -> str:
    """A message starts with the value, which may be of any length, and ends with the right form."""
    return message if len(message) <= 300 else f"{message[:100]}...{message[-200:]}"


def _read_file(path: str, known: list[str]) -> Given:
    # The YAML parser is a noticeable part of the time that `--help` may take.
    from negsync.config.settings_file import read_settings_file

    given: Given = {}
    for key, text, line in read_settings_file(path):
        name = key.lstrip("-").replace("_", "-").lower()
        where = f"{path}, line {line}"
        if name not in known:
            raise NegsyncError(f"{where}: there is no setting {key[:70]!r}{suggestion(name[:70], known)}")
        if name in given:
            raise NegsyncError(f"{where}: {name} is set twice")
        given[name] = (text, f"{where}: {name}")
    return given
