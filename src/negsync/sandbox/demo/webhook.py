"""Registers the demo's controller as the webhook for pods, as the chart does, but at a loopback address."""

from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path

from negsync.kube.client import KubeClient
from negsync.model import keys
from negsync.webhook.keypair import KeyPair


def register_webhook(kube: KubeClient, port: int, folder: Path) -> dict[str, str]:
    """Returns the controller's settings for it. The certificate goes in `folder`."""
    pair = KeyPair.issue(["localhost"], datetime.now(UTC))
    (folder / "tls.crt").write_bytes(pair.certificate)
    (folder / "tls.key").write_bytes(pair.key)
    not_opted_out = {"matchExpressions": [{"key": keys.INJECT, "operator": "NotIn", "values": ["false"]}]}
    webhook = {
        "name": "pods.negsync.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {
            "url": f"https://localhost:{port}/mutate-pod",
            "caBundle": b64encode(pair.certificate).decode(),
        },
        "namespaceSelector": not_opted_out,
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
    }
    body = {"metadata": {"name": "negsync-demo"}, "webhooks": [webhook]}
    kube.request("POST", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", body=body)
    return {"webhook-bind-address": f"127.0.0.1:{port}", "webhook-cert-dir": str(folder)}
