"""Finds out which commands, flags, variables and settings-file keys there are, by trying them."""

import io
import json
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from unittest import mock

import click
import structlog

from negsync.cli import main, negsync

# No setting takes this, except those that name a file or a context, and there is none of this name.
BAD = "bad value!"
# The other commands read the same settings file as `run`.
DAEMONS = ("run", "reflect")
_ARGUMENTS = {"explain": ["shop/web"], "cleanup": ["--keep-negs"], "watch": ["shop/web:80"], "lint": ["-"]}
_KUBECONFIG = {"current-context": "none", "contexts": [], "clusters": []}


def commands():
    context = click.Context(negsync)
    return {name: negsync.get_command(context, name) for name in negsync.list_commands(context)}


def flags():
    return {name: _declared(command) for name, command in {"negsync": negsync, **commands()}.items()}


def _declared(command):
    params = command.get_params(click.Context(command, **negsync.context_settings))
    arguments = [each for each in params if isinstance(each, click.Argument)]
    options = [each for each in params if isinstance(each, click.Option)]
    return {
        "arguments": {str(place): {"many": each.nargs == -1} for place, each in enumerate(arguments)},
        # As a number, so that one more is a break and not an addition.
        "required": sum(each.required for each in params),
        "flags": {spelling: _flag(each) for each in options for spelling in each.opts},
    }


def _flag(option):
    # A setting's default is applied after the other sources are read, so click knows it only as help.
    stated = re.search(r"Default: (\S+)\.$", option.help or "")
    default = option.default if isinstance(option.default, str) else stated and stated[1]
    listed = option.metavar.split("|") if "|" in (option.metavar or "") else []
    facts = {
        "takes": "nothing" if option.is_flag else "boolean" if option.metavar == "[=BOOL]" else "value",
        "default": default,
        "choices": list(getattr(option.type, "choices", listed)),
        "repeats": option.multiple,
        "hidden": option.hidden,
    }
    return {name: fact for name, fact in facts.items() if fact}


class Trial:
    """Runs a command with a kubeconfig that has no cluster, so that it ends once it has its settings."""

    def __init__(self, command, folder):
        self._start = ["negsync", command, *_ARGUMENTS.get(command, [])]
        self._file = folder / "settings.yaml"
        kubeconfig = folder / "kubeconfig"
        kubeconfig.write_text(json.dumps(_KUBECONFIG))
        self._environ = {name: value for name, value in os.environ.items() if name.startswith(("GCE", "NO_"))}
        self._environ |= {"KUBECONFIG": str(kubeconfig), "NEGSYNC_CONFIG": str(self._file)}
        own = {"cluster-id": "edge"} if command == "reflect" else {"compute-endpoint": "http://127.0.0.1:1"}
        self.base = {"metrics-bind-address": "0", "health-probe-bind-address": "0", **own}
        self.accepted = self()

    def __call__(self, *args, environ=None, keys=None):
        """Returns what it complains of. That equals `accepted` if it found no fault in the settings."""
        self._file.write_text(json.dumps(self.base | (keys or {})))
        said, logging = io.StringIO(), structlog.get_config()
        try:
            with (
                mock.patch.multiple(sys, argv=[*self._start, *args], stdin=io.TextIOWrapper(io.BytesIO())),
                mock.patch.dict(os.environ, self._environ | (environ or {}), clear=True),
                # `run` and `reflect` would otherwise set up this whole process as their own.
                mock.patch("signal.signal", lambda *_: None),
                mock.patch("gc.freeze", lambda: None),
                redirect_stdout(io.StringIO()),
                redirect_stderr(said),
                suppress(SystemExit),
            ):
                main()
        finally:
            structlog.configure(**logging)
        return [line for line in said.getvalue().splitlines() if line.startswith("negsync:")]


def sources(folder):
    """For each command, the variables that it reads. For a daemon, its keys and Go spellings too."""
    found = {}
    for command, declared in flags().items():
        if command in ("negsync", "demo"):
            continue
        trial = Trial(command, folder)
        names = [
            flag[2:]
            for flag, facts in declared["flags"].items()
            if flag.startswith("--") and facts["takes"] != "nothing" and not facts.get("hidden")
        ]
        variables = [f"NEGSYNC_{name}" for name in names] + (names if command == "run" else [])
        found[command] = {"variables": [name.upper().replace("-", "_") for name in variables]}
        if command in DAEMONS:
            found[command] |= {"keys": names, "go spellings": [f"-{name}" for name in names]}
        found[command] = still_read(trial, found[command])
    return found


def still_read(trial, candidates):
    """An unknown key or flag is refused too, so those have to draw the complaint that the variable does."""

    def cause(said):
        return [line.rpartition(": ")[2] for line in said]

    @cache
    def with_variable(name):
        return trial(environ={name: BAD})

    def as_the_variable(name, said):
        variable = "NEGSYNC_" + name.upper().replace("-", "_")
        return said != trial.accepted and cause(said) == cause(with_variable(variable))

    tests = {
        "variables": lambda name: with_variable(name) != trial.accepted,
        "keys": lambda name: as_the_variable(name, trial(keys={name: BAD})),
        "go spellings": lambda flag: as_the_variable(flag[1:], trial(f"{flag}={BAD}")),
    }
    return {kind: list(filter(tests[kind], names)) for kind, names in candidates.items()}


def hidden_flags(declared):
    """Every klog flag, with two dashes and with one, as a Go controller's Deployment may have them."""
    return [
        spelling + ("" if facts["takes"] == "boolean" else "=2")
        for flag, facts in declared["flags"].items()
        if facts.get("hidden") and flag.startswith("--")
        for spelling in ([flag] if flag == "--v" else [flag, flag[1:]])
    ]
