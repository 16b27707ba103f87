"""Each setting is declared once, as a field. A flag overrides the environment, which overrides a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from negsync.config.values import checked

S = TypeVar("S")
# Each setting's text by its flag's name, with where it was found, for error messages.
Given = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Option:
    metavar: str
    parse: Callable[[str], Any]
    default: str
    help: str
    # The Go controller has this setting too, so `run` also reads it from the variable with no prefix.
    from_go: bool
    # The setting is specific to this machine, so it is never published to, or taken from, the Lease.
    local: bool
    # The text that `""`, `[]` or `{}` in the file stands for, or None if those are refused. For most settings
    # they restore the default, but that must not lift a limit.
    empty: str | None

    def default_value(self) -> Any:
        """With no default, a list or a map is empty, and any other setting is the empty string."""
        try:
            return self.parse(self.default)
        except ValueError:
            if self.default:
                raise
            return ""


def option(
    metavar: str,
    parse: Callable[[str], Any],
    default: str,
    help: str,
    *,
    from_go: bool = False,
    local: bool = False,
    empty: str | None = "",
) -> Any:
    """Declares one field of a settings class."""
    declared = Option(metavar, parse, default, help, from_go, local, empty)
    return field(default_factory=declared.default_value, metadata={"option": declared})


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
    given: Given = {}
    if path := flags.get("config") or environ.get(variable_of("config")):
        # Importing the YAML parser would be a noticeable part of the time that `--help` takes.
        from negsync.config.settings_file import read_settings_file

        given = read_settings_file(path, {name: each.empty for name, each in options.items()})
    for name, declared in options.items():
        variables = [variable_of(name)]
        if bare_names and declared.from_go:
            variables.insert(0, variable_of(name).removeprefix("NEGSYNC_"))
        for variable in variables:
            if environ.get(variable, "").strip():
                given[name] = (environ[variable], variable)
        if (text := flags.get(name)) is not None:
            given[name] = (text, f"--{name}")
    return given


def build(settings: type[S], given: Given) -> S:
    options = options_of(settings)
    values = {}
    for name, (text, origin) in given.items():
        if text.strip():
            values[name.replace("-", "_")] = checked(options[name].parse, text.strip(), f"{origin}: ")
    return settings(**values)


def shareable(settings: type[Any], texts: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that mean the same on any machine."""
    options = options_of(settings)
    return {name: text for name, text in texts.items() if name in options and not options[name].local}
