"""Finds the cluster and its credentials in --kubeconfig, KUBECONFIG, the pod or ~/.kube, in that order."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from negsync.kube.plugin import PluginError, run_plugin
from negsync.model.errors import KubeError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Loaded(NamedTuple):
    configuration: Configuration
    context: str
    # The namespace that kubectl would use.
    namespace: str
    # The Unix time from which the credentials have to be loaded again.
    expires: float = float("inf")


def own_namespace() -> str:
    mounted = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "hybrid-neg-system"


def load_configuration(kubeconfig: str | None, context: str | None) -> Loaded:
    configuration = Configuration()
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    paths = paths or "~/.kube/config"
    try:
        if in_cluster:
            load_incluster_config(client_configuration=configuration)
            return Loaded(configuration, "in-cluster", own_namespace())
        return _load_kubeconfig(configuration, paths, context)
    except KubeError:
        raise
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds secrets.
        raise KubeError(0, f"the kubeconfig {paths} is not valid YAML; check --kubeconfig") from None
    except Exception as error:  # The loader raises whatever a malformed file leads it to.
        source = "the pod's service account" if in_cluster else f"the kubeconfig {paths}"
        raise KubeError(0, f"cannot use {source}: {error}; check --kubeconfig and --context") from error


def _load_kubeconfig(configuration: Configuration, paths: str, context: str | None) -> Loaded:
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    documents = [yaml.safe_load(file.read_bytes()) or {} for file in files if file.exists()]
    if not documents:
        raise KubeError(0, f"there is no kubeconfig at {paths}; set --kubeconfig or KUBECONFIG")
    # kubectl takes the first file's current context. The SDK would take the last one's.
    context = context or next(filter(None, (each.get("current-context") for each in documents)), None)
    merged = KubeConfigMerger(paths).config
    loader = KubeConfigLoader(config_dict=merged, active_context=context, config_base_path=None)
    active = loader.current_context
    user_name = active["context"].get("user")
    entry = merged["users"].get_with_name(user_name, safe=True)
    user: Any = entry["user"] if entry else {}
    expires = float("inf")
    try:
        if "exec" in user and "token" not in user and "tokenFile" not in user:
            cluster = merged["clusters"].get_with_name(active["context"]["cluster"])["cluster"]
            credentials, expires = run_plugin(user["exec"], cluster.value)
            # The loader then sees a user with plain credentials.
            del user.value["exec"]
            user.value.update(credentials)
        loader.load_and_set(configuration)
        # The SDK passes over a failed provider, and would go on to send requests with no credentials.
        if "auth-provider" in user and not configuration.api_key and not configuration.cert_file:
            raise PluginError("failed")
    except PluginError as error:
        message = f"the credential plugin of kubeconfig user {user_name} {error}; log in again"
        raise KubeError(0, message) from None
    namespace = active["context"].get("namespace") or "default"
    return Loaded(configuration, str(active["name"]), str(namespace), expires)
