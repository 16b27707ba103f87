"""`make test-live`: the emulator's behaviour tests and the probes, against the real Compute API.

    make test-live PROJECT=my-project ARGS='--zone us-east4-a --network default'

It uses your default credentials, and prints the answers to the questions that Google's documentation leaves
open. It creates and deletes NEGs named `negsync-test-*`, names any that it could not delete, and refuses to
run in CI. To test draining, add `--backend-service NAME`. That must be a global HTTP backend service with a
health check, no backends, and a drain of 60 s. The test adds a NEG to it, and takes it out again.
"""

import os
import sys
from functools import partial
from pathlib import Path

import click
import pytest
import requests

from negsync.compute.credentials import Credentials
from negsync.config import values
from negsync.model.errors import NegsyncError
from negsync.runtime.clock import Clock
from tests.live import probes
from tests.support.compute_api import Api

BEHAVIOUR_TESTS = Path(__file__).parents[1] / "sandbox/emulator/test_api_behaviour.py"


@click.command()
@click.option("--project", required=True, type=values.project, metavar="ID", help="Never guessed.")
@click.option("--zone", default="us-central1-a", type=values.zone, metavar="ZONE", show_default=True)
@click.option("--network", default="default", show_default=True)
@click.option("--backend-service", help="A global HTTP one with no backends, which drains for about 60 s.")
@click.option("--bad-address", default="224.0.0.1", show_default=True, help="One that a NEG should refuse.")
@click.option(
    "--compute-endpoint", default="https://compute.googleapis.com", type=values.api_endpoint, metavar="URL"
)
def main(project, zone, network, backend_service, bad_address, compute_endpoint):
    """Makes and deletes NEGs named negsync-test-* in the project, with your default credentials."""
    if os.environ.get("CI"):
        raise click.UsageError("the live check writes to a real project, so it does not run in CI")
    try:
        api = Api(compute_endpoint, _session(compute_endpoint), project, zone, network)
    except NegsyncError as error:
        raise click.UsageError(str(error)) from None

    # Without the conftest files, whose `api` is the emulator and which hide all credentials.
    options = [
        "--noconftest",
        "--timeout=1800",
        "-q",
        "-pno:cacheprovider",
        "--tb=short",
        str(BEHAVIOUR_TESTS),
    ]
    outcome = pytest.main(options, plugins=[_provider_of(api)])
    if outcome == pytest.ExitCode.INTERRUPTED:
        raise click.Abort
    print("\nHow the open questions came out:")
    answered = [_report(api, probe) for probe in _probes(bad_address, backend_service)]
    if not backend_service:
        print("Draining, and deleting a NEG in use, were not tried: they need --backend-service.")
    sys.exit(0 if outcome == pytest.ExitCode.OK and all(answered) else 1)


def _session(endpoint):
    session = requests.Session()
    session.trust_env = endpoint.startswith("https:")
    if endpoint.startswith("https:"):
        credentials = Credentials(Clock())
        credentials.refresh()

        def authorize(request):
            credentials.refresh()
            credentials.apply(request.headers)
            return request

        session.auth = authorize
    return session


def _provider_of(live):
    class Plugin:
        @pytest.fixture
        def api(self):
            yield live
            live.remove_scratch()

    return Plugin()


def _probes(bad_address, backend_service):
    yield partial(probes.attach_twice)
    yield partial(probes.detach_what_is_absent)
    yield partial(probes.bad_endpoint_in_a_batch, address=bad_address)
    yield partial(probes.write_during_a_write)
    yield partial(probes.write_during_the_insert)
    yield partial(probes.list_after_a_write)
    yield partial(probes.annotations_on_a_read)
    if backend_service:
        yield partial(probes.delete_while_in_use, service=backend_service)
        yield partial(probes.detach_while_draining, service=backend_service)
        yield partial(probes.attach_while_draining, service=backend_service)
        yield partial(probes.operations_while_draining, service=backend_service)


def _report(api, probe):
    question = probe.func.__name__.replace("_", " ")
    try:
        try:
            print(f"  {question:<26}{probe(api)}", flush=True)
        finally:
            api.remove_scratch()
    except (AssertionError, OSError, NegsyncError) as error:
        print(f"  {question:<26}FAILED: {' '.join(str(error).split())}")
        return False
    return True


if __name__ == "__main__":
    main(prog_name="make test-live")
