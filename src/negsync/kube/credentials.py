"""Finds the cluster and its credentials: the flag, KUBECONFIG, the pod's own, then the home folder's."""

import os
from pathlib import Path

import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from negsync.model.errors import KubeError

_PLUGIN_KEYS = ("exec", "auth-provider")
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def own_namespace() -> str:
    mounted = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "hybrid-neg-system"


def load_configuration(kubeconfig: str | None, context: str | None) -> tuple[Configuration, str, str]:
    """Returns the SDK's configuration, the context's name, and the namespace that kubectl would use."""
    configuration = Configuration()
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    paths = paths or "~/.kube/config"
    try:
        if in_cluster:
            load_incluster_config(client_configuration=configuration)
            return configuration, "in-cluster", own_namespace()
        return configuration, *_load_kubeconfig(configuration, paths, context)
    except KubeError:
        raise
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds secrets.
        raise KubeError(0, f"the kubeconfig {paths} is not valid YAML; check --kubeconfig") from None
    except Exception as error:  # The loader raises whatever a malformed file leads it to.
        source = "the pod's service account" if in_cluster else f"the kubeconfig {paths}"
        raise KubeError(0, f"cannot use {source}: {error}; check --kubeconfig and --context") from error


def _load_kubeconfig(configuration: Configuration, paths: str, context: str | None) -> tuple[str, str]:
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    documents = [yaml.safe_load(file.read_bytes()) or {} for file in files if file.exists()]
    if not documents:
        raise KubeError(0, f"there is no kubeconfig at {paths}; set --kubeconfig or KUBECONFIG")
    # kubectl takes the first file's current context. The SDK would take the last one's.
    context = context or next(filter(None, (each.get("current-context") for each in documents)), None)
    merged = KubeConfigMerger(paths).config
    loader = KubeConfigLoader(config_dict=merged, active_context=context, config_base_path=None)
    loader.load_and_set(configuration)

    # The SDK only logs a failed plugin, and would go on to send requests with no credentials.
    active = loader.current_context
    user_name = active["context"].get("user")
    user = merged["users"].get_with_name(user_name, safe=True)
    uses_plugin = user and any(key in user["user"] for key in _PLUGIN_KEYS)
    if uses_plugin and not configuration.api_key and not configuration.cert_file:
        raise KubeError(0, f"the credential plugin of kubeconfig user {user_name} failed; log in again")
    return str(active["name"]), str(active["context"].get("namespace") or "default")
