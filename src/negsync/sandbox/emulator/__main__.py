"""Run the emulator as a process of its own. Its URL is the first line that it prints."""

import signal

import click

from negsync.sandbox.emulator.core import DEFAULT_PROJECT, DEFAULT_ZONES, Emulator
from negsync.sandbox.emulator.server import EmulatorServer


@click.command(context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On loopback; 0 picks a free one.")
@click.option("--project", "projects", multiple=True, default=[DEFAULT_PROJECT], help="May be repeated.")
@click.option("--zone", "zones", multiple=True, default=DEFAULT_ZONES, help="May be repeated.")
@click.option("--network", "networks", multiple=True, default=["default"], help="May be repeated.")
@click.option("--operation-latency", type=click.FloatRange(0), default=0.0, help="In seconds.")
@click.option("--seed", default=0)
def main(
    port: int,
    projects: tuple[str, ...],
    zones: tuple[str, ...],
    networks: tuple[str, ...],
    operation_latency: float,
    seed: int,
) -> None:
    """Serve an emulated Compute API until SIGTERM or Ctrl-C."""
    first, *others = dict.fromkeys(projects)
    emulator = Emulator(project=first, zones=zones, seed=seed, networks=networks)
    emulator.behaviour.operation_latency = operation_latency
    for project in others:
        emulator.add_project(project, networks=networks).behaviour.operation_latency = operation_latency
    try:
        server = EmulatorServer(emulator, port=port)
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror}") from error
    stop_signals = {signal.SIGINT, signal.SIGTERM}
    # Before any thread starts, so that they all leave these signals to `sigwait`.
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    with server:
        click.echo(server.url)
        signal.sigwait(stop_signals)


if __name__ == "__main__":
    main()
