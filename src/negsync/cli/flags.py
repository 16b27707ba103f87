"""The flags that commands share: one for each setting, in the spellings of Go programs, and kubectl's own."""

import os
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatch
from typing import Any, TypeVar

import click

from negsync.config import values
from negsync.config.options import Given, S, build, gather, options_of
from negsync.config.settings import Settings
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key

F = TypeVar("F", bound=Callable[..., Any])
Flags = Mapping[str, str | None]

# This type makes the shell complete file names. Whatever reads the file reports its errors.
FILE = click.Path(readable=False)
SERVICE_KINDS = ("svc", "service", "services")
# The headings of `--help`, each with globs of its flags. A flag goes under the first heading that matches.
_GROUPS = {
    "Installation": "config project-id zone-mapping network cluster-id",
    "Zones and addresses": "*-zone *-zones classes address-map",
    "Rollouts and traffic": "readiness-gates gate-* handover-* prestop-* capacity webhook-*",
    "Namespaces and their limits": "*namespaces service-selector allow-* max-*",
    "Other settings": "",
    "The Go controller's time-outs": "timeout-*",
}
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
    """Has `--config`, and a flag for each setting. The callback gets each as text, or None if not given.

    `only` limits the settings that are accepted, and `listed` is the globs of those that `--help` shows.
    """

    def __init__(
        self, settings: type[Any] = Settings, only: Collection[str] = (), listed: str = "*", **command: Any
    ) -> None:
        super().__init__(**command)
        help = "A YAML file of settings, whose keys are these flags' names."
        self._settings = [click.Option(["--config"], metavar="FILE", type=FILE, help=help)]
        for name, option in options_of(settings).items():
            if not only or name in only:
                metavar = "[=BOOL]" if option.metavar == "BOOL" else option.metavar
                default = f" Default: {option.default}." if option.default else ""
                help, kind = option.help + default, FILE if metavar in ("FILE", "DIRECTORY") else str
                flag = click.Option([f"--{name}"], metavar=metavar, type=kind, help=help)
                flag.hidden = not any(fnmatch(name, glob) for glob in listed.split())
                self._settings.append(flag)
        self.params += self._settings

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for title in ("Options", *_GROUPS):
            records = (each.get_help_record(ctx) for each in options if self._group_of(each) == title)
            if rows := list(filter(None, records)):
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _group_of(self, option: click.Option) -> str:
        if option not in self._settings:
            return "Options"
        for title, globs in _GROUPS.items():
            if any(fnmatch(option.opts[0], f"--{glob}") for glob in globs.split()):
                return title
        return "Other settings"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes `-flag` for `--flag`, and a boolean flag with no value for true."""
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


def klog_flags(command: F) -> F:
    """The Go controller's logging flags. Only the verbosity has an effect."""
    for name in (*_KLOG_SWITCHES, *_KLOG_VALUES):
        spellings = {f"--{name}", f"--{name.replace('_', '-')}", *(["-v"] if name == "v" else [])}
        metavar = "[=BOOL]" if name in _KLOG_SWITCHES else None
        command = click.option(*sorted(spellings), name, metavar=metavar, hidden=True)(command)
    return command


def read_settings(
    kind: type[S], flags: Flags, environ: Mapping[str, str] = os.environ, *, bare_names: bool = False
) -> tuple[S, Given]:
    """Reads a `SettingsCommand`'s flags, the environment and the settings file."""
    by_name = {name.replace("_", "-"): value for name, value in flags.items()}
    given = gather(kind, by_name, environ, bare_names=bare_names)
    return build(kind, given), given


def require_lease_name(given: Given, shard_flags: str) -> None:
    if not given.get("leader-election-id", ("", ""))[0].strip():
        reason = "shards that share a Lease would wait for each other"
        raise NegsyncError(f"with {shard_flags}, set --leader-election-id too: {reason}")


def namespace_flags(default: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        help = "Every namespace that the controller serves."
        command = click.option("-A", "--all-namespaces", is_flag=True, help=help)(command)
        return click.option("-n", "--namespace", metavar="NAME", help=f"Default: {default}.")(command)

    return decorate


def manifest_flags(command: F) -> F:
    command = click.option("-R", "--recursive", is_flag=True, help="Read subdirectories too.")(command)
    help = "A manifest, a directory of them, or - for standard input."
    return click.option("-f", "--filename", metavar="FILE", type=FILE, multiple=True, help=help)(command)


def read_scope(
    name: str | None, namespace: str | None, all_namespaces: bool, kinds: Collection[str] = ()
) -> Key:
    """`name` is NAME or NAMESPACE/NAME, or beside -n kubectl's KIND/NAME. What is not given is empty."""
    key = Key.parse(name or "")
    if namespace and key.namespace in kinds:
        key = Key(namespace, key.name)
    if key.namespace and namespace and key.namespace != namespace:
        raise NegsyncError(f"{name} is not in namespace {namespace}; leave out -n")
    key = Key(key.namespace or namespace or "", key.name)
    if all_namespaces and any(key):
        raise NegsyncError("-A cannot be used with -n, or with the name of one object")
    if key.namespace:
        values.checked(values.namespace, key.namespace)
    if name is not None:
        values.checked(values.object_name, key.name)
    return key
