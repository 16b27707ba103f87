"""Objects and requests for the webhook's tests."""

import json

from negsync.config.cluster import ClusterConfig
from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.kube.decode.objects import decode_service
from negsync.model import keys
from negsync.runtime.process import Process
from negsync.runtime.store import Store
from negsync.sandbox import manifests
from negsync.webhook.run import Admission

APP = {"app": "web"}
WEB = {keys.NEG: '{"exposed_ports":{"80":{"name":"web"}}}'}


def service(annotations=WEB, name="web", namespace="shop", metadata=None, **options):
    made = manifests.service(name, annotations=annotations, **{"selector": APP} | options)
    made["metadata"] |= {"namespace": namespace, **(metadata or {})}
    return made


def review(resource, operation, new=None, old=None, namespace="shop", **fields):
    request = {"uid": "1", "operation": operation, "resource": {"resource": resource}, "namespace": namespace}
    request |= {"object": new, "oldObject": old, **fields}
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request}).encode()


def settings_from(flags):
    return build(Settings, {name.replace("_", "-"): (text, name) for name, text in flags.items()})


def routes(services=(), ending=False, version=(1, 34), **flags):
    """`ending` is whether any namespace is being deleted, or the error that reading it raises."""

    def namespace_is_ending(name):
        if isinstance(ending, Exception):
            raise ending
        return ending

    store = Store()
    for each in services:
        store.put(decode_service(json.dumps(each).encode(), settings_from(flags).read_gke_annotations))
    config = ClusterConfig(
        settings_from(flags), flags.get("cluster_id", "cluster"), "uid", "project", ("us-central1-a",)
    )
    return Admission(config, store, namespace_is_ending, version, Process().metrics).routes()


def ask(path, body, **situation):
    return json.loads(routes(**situation)[path](body))["response"]
