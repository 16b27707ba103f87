"""Runs a kubeconfig's exec credential plugin. The SDK would run it with no deadline."""

import json
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from typing import Any

from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode

_TIMEOUT = 20.0
# At a terminal, the plugin may be waiting for a person to log in.
_INTERACTIVE_TIMEOUT = 300.0
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class PluginError(Exception):
    """Its text follows the words "the plugin". It never quotes the plugin's output, which is secret."""


def run_plugin(config: ConfigNode, cluster: dict[str, Any]) -> tuple[dict[str, str], float]:
    """Returns the credentials as the fields of a kubeconfig's user, and the Unix time when they expire."""
    plugin = ExecProvider(config, Path(config.path).parent)
    interactive = sys.stdout.isatty()
    spec: dict[str, Any] = {"interactive": interactive}
    if config.safe_get("provideClusterInfo"):
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        spec["cluster"] = cluster | {"config": extensions.get(_CLUSTER_EXTENSION)}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        output = subprocess.run(
            plugin.args,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.DEVNULL,
            cwd=plugin.cwd,
            env=plugin.env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            shell=plugin.shell,
            timeout=_INTERACTIVE_TIMEOUT if interactive else _TIMEOUT,
            check=True,
        ).stdout
        return _credentials(json.loads(output)["status"])
    except subprocess.TimeoutExpired as error:
        raise PluginError(f"did not answer within {error.timeout:.0f} s") from None
    except OSError as error:
        raise PluginError(f"cannot be run ({plugin.args[0]}: {error.strerror})") from None
    except (subprocess.CalledProcessError, ValueError, LookupError, TypeError, AttributeError):
        raise PluginError("failed") from None


def _credentials(status: dict[str, str]) -> tuple[dict[str, str], float]:
    expiry = status.get("expirationTimestamp")
    expires = parse_rfc3339(expiry).timestamp() if expiry else float("inf")
    if token := status.get("token"):
        return {"token": token}, expires
    fields = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
    return {field: b64encode(status[key].encode()).decode() for field, key in fields.items()}, expires
