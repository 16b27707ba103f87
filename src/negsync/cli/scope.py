"""kubectl's ways to say which namespace and object a command is about."""

from collections.abc import Callable, Collection

import click

from negsync.cli.flags import F
from negsync.config import values
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key


def namespace_flags(default: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        help = "Every namespace that the controller serves."
        command = click.option("-A", "--all-namespaces", is_flag=True, help=help)(command)
        return click.option("-n", "--namespace", metavar="NAME", help=f"Default: {default}.")(command)

    return decorate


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
    try:
        if key.namespace:
            values.namespace(key.namespace)
        if name is not None:
            values.object_name(key.name)
    except ValueError as error:
        raise NegsyncError(str(error)) from None
    return key
