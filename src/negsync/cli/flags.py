"""Makes flags out of a settings class, and takes them in the spellings that Go programs do."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import click

from negsync.config.options import options_of

F = TypeVar("F", bound=Callable[..., Any])

_KLOG_SWITCHES = (
    "add_dir_header",
    "alsologtostderr",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
    "legacy_stderr_threshold_behavior",
)
_KLOG_VALUES = (
    "v",
    "vmodule",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "alsologtostderrthreshold",
)


class SettingsCommand(click.Command):
    """Takes `-flag` for `--flag`, and a boolean with no value for true."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        by_flag = {flag: param for param in self.params for flag in param.opts if flag.startswith("--")}
        spelled: list[str] = []
        for index, arg in enumerate(args):
            if arg == "--":
                spelled += args[index:]
                break
            flag, equals, value = arg.partition("=")
            flag = "-" + flag if "-" + flag in by_flag else flag
            explicit = equals or "".join(args[index + 1 : index + 2]).lower() in ("true", "false")
            bare_boolean = flag in by_flag and by_flag[flag].metavar == "[=BOOL]" and not explicit
            spelled.append(f"{flag}=true" if bare_boolean else flag + equals + value)
        return super().parse_args(ctx, spelled)


def settings_flags(settings: type[Any], only: Collection[str] | None = None) -> Callable[[F], F]:
    """Adds `--config`, and a flag for each setting. The command gets them as text, or None if not given."""

    def decorate(command: F) -> F:
        for name, option in reversed(options_of(settings).items()):
            if only is None or name in only:
                metavar = "[=BOOL]" if option.metavar == "BOOL" else option.metavar
                default = f" Default: {option.default}." if option.default else ""
                command = click.option(f"--{name}", metavar=metavar, help=option.help + default)(command)
        help = "A YAML file of settings, whose keys are these flags' names."
        return click.option("--config", metavar="FILE", help=help)(command)

    return decorate


def klog_flags(command: F) -> F:
    """The Go controller's logging flags. Only the verbosity has an effect."""
    for name in (*_KLOG_SWITCHES, *_KLOG_VALUES):
        spellings = {f"--{name}", f"--{name.replace('_', '-')}", *(["-v"] if name == "v" else [])}
        metavar = "[=BOOL]" if name in _KLOG_SWITCHES else None
        command = click.option(*sorted(spellings), name, metavar=metavar, hidden=True)(command)
    return command


def by_flag_name(values: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name.replace("_", "-"): value for name, value in values.items()}
