"""The part of google-cloud-compute that negsync uses, and every use of that SDK's private parts.

The package's `__init__` imports a client for each of over a hundred services, which takes 40 MiB and half of
the import time. So that import is deferred until someone asks the package itself for a name.
"""

import importlib.util
import sys
from typing import Any

from google.auth.credentials import AnonymousCredentials


def _defer_import(package: str) -> None:
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    if spec is None or spec.loader is None:
        return
    module, loader = importlib.util.module_from_spec(spec), spec.loader

    def finish_import(name: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = finish_import
    sys.modules[package] = module
    parent, _, child = package.rpartition(".")
    setattr(sys.modules[parent], child, module)
    # The clients ask the package for this one.
    importlib.import_module(f"{package}.gapic_version")


_defer_import("google.cloud.compute_v1")

# ruff: noqa: E402
from google.cloud.compute_v1.services.network_endpoint_groups import NetworkEndpointGroupsClient
from google.cloud.compute_v1.services.network_endpoint_groups.transports.base import DEFAULT_CLIENT_INFO

__all__ = ["neg_client"]


def neg_client(endpoint: str, session: object) -> NetworkEndpointGroupsClient:
    """A client that sends every request through `session`, which stands in for a `requests.Session`."""
    client = NetworkEndpointGroupsClient(
        credentials=AnonymousCredentials(), client_options={"api_endpoint": endpoint}
    )
    # The SDK's own session has ten connections and refreshes tokens with no lock, and no option replaces it.
    transport: Any = client.transport
    transport._session = session
    transport._prep_wrapped_messages(DEFAULT_CLIENT_INFO)
    return client
