"""`negsync demo`: a tour that needs no account and no Docker."""

import importlib.util
import signal
from functools import partial

import click

from negsync.cli.flags import FILE
from negsync.model.errors import NegsyncError


@click.command()
@click.option("--keep", is_flag=True, help="Leave it up until Ctrl-C, and say how to reach it.")
@click.option("--empty", is_flag=True, help="Like --keep, but skip the tour and deploy nothing.")
@click.option("--with-class", is_flag=True, help="Add the class payments, which has a project of its own.")
@click.option("--kubeconfig", metavar="FILE", type=FILE, help="Use this cluster instead of starting one.")
@click.option("--context", metavar="NAME", help="That kubeconfig's context.")
@click.pass_context
def demo(
    ctx: click.Context, keep: bool, empty: bool, with_class: bool, kubeconfig: str | None, context: str | None
) -> None:
    """Watch the controller deploy, scale, roll, swap and delete a Service.

    It runs against a real Kubernetes API server on loopback and an emulator of Google Cloud, and exits 0 only
    if the NEGs were right after every step. Starting those servers needs the sandbox extra.
    """
    if kubeconfig == "" or (context and not kubeconfig):
        raise click.UsageError("to use an existing cluster, give --kubeconfig a file")
    if importlib.util.find_spec("negsync.sandbox") is None:
        raise NegsyncError("the image has no sandbox; run `make demo` in a clone of the repository")

    from negsync.sandbox.demo import run_demo

    # A `kill` cleans up as Ctrl-C does. SIGINT is named too, because a background job starts with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        before = signal.signal(number, signal.default_int_handler)
        ctx.call_on_close(partial(signal.signal, number, before))
    if not run_demo(kubeconfig, context, keep=keep or empty, tour=not empty, with_class=with_class):
        ctx.exit(1)
