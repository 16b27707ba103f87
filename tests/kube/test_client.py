import json
import os
import socket
import sys

import pytest

from negsync.kube.client import KubeClient
from negsync.kube.identity import read_cluster_uid
from negsync.model.errors import KubeError


def edited(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return str(path)


def kubeconfig_for(path, server, **context):
    document = {
        "current-context": "only",
        "clusters": [{"name": "only", "cluster": {"server": server}}],
        "users": [{"name": "only", "user": {}}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only", **context}}],
    }
    path.write_text(json.dumps(document))
    return str(path)


@pytest.mark.parametrize(("context", "namespace"), [({}, "default"), ({"namespace": "shop"}, "shop")])
def test_the_namespace_is_the_one_that_kubectl_would_use(tmp_path, context, namespace):
    path = kubeconfig_for(tmp_path / "config", "http://127.0.0.1:1", **context)
    assert KubeClient(path).namespace == namespace


def test_the_sdks_private_timeout_argument_ends_a_request_that_gets_no_reply(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(KubeError, match="timed out"):
            KubeClient(kubeconfig_for(tmp_path / "config", server)).request("GET", "/version", timeout=0.05)


def test_the_flag_goes_before_kubeconfig_whose_first_file_names_the_context(
    control_plane, proxy, tmp_path, monkeypatch
):
    other = tmp_path / "other"
    other.write_text(proxy.kubeconfig.read_text().replace('"sandbox"', '"other"'))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(other), str(control_plane.kubeconfig)]))

    assert KubeClient().host == proxy.url
    assert KubeClient(context="sandbox").host == control_plane.url
    assert KubeClient(str(control_plane.kubeconfig)).host == control_plane.url


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no kubeconfig at"),
        ("token: [s3cret", "not valid YAML"),
        ("", "--kubeconfig"),
        ("- a", "--kubeconfig"),
    ],
)
def test_an_unusable_kubeconfig_is_named_and_never_quoted(tmp_path, content, message):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(KubeError, match=message) as raised:
        KubeClient(str(tmp_path / "config"))
    assert "s3cret" not in str(raised.value)


def test_an_unknown_context_is_named(control_plane):
    with pytest.raises(KubeError, match=r"staging.*--context"):
        KubeClient(str(control_plane.kubeconfig), "staging")


def test_a_credential_plugin_that_fails_is_an_error(control_plane):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", "raise SystemExit(1)"],
    }
    path = edited(control_plane.write_kubeconfig(), users=[{"name": "sandbox", "user": {"exec": plugin}}])
    with pytest.raises(KubeError, match="log in again"):
        KubeClient(path)


def test_refused_credentials_are_read_again_once(control_plane, proxy):
    path = control_plane.write_kubeconfig(token="stale", server=proxy.url)
    client = KubeClient(str(path))
    with pytest.raises(KubeError, match="refused the credentials"):
        read_cluster_uid(client)

    control_plane.write_kubeconfig(path, server=proxy.url)
    assert read_cluster_uid(client)
    assert [request.status for request in proxy.requests()] == [401, 401, 401, 200]


def test_reading_credentials_again_never_moves_to_another_server(control_plane, proxy):
    path = control_plane.write_kubeconfig(token="stale")
    client = KubeClient(str(path))
    control_plane.write_kubeconfig(path, server=proxy.url)
    with pytest.raises(KubeError, match="another server"):
        read_cluster_uid(client)
    assert proxy.requests() == []


@pytest.mark.parametrize("status", [200, 404, 503])
def test_a_server_that_is_no_cluster_points_to_the_kubeconfig(proxy, status):
    proxy.fail(status)
    with pytest.raises(KubeError, match="--kubeconfig"):
        read_cluster_uid(KubeClient(str(proxy.kubeconfig)))


def test_a_request_has_a_deadline_and_no_hidden_retry(proxy):
    client = KubeClient(str(proxy.kubeconfig))
    with proxy.black_hole(), pytest.raises(KubeError, match="timed out"):
        client.request("GET", "/version", timeout=0.2)
    with proxy.lose_reply(path="/api"), pytest.raises(KubeError, match="cannot reach"):
        client.request("GET", "/api")
    assert len(proxy.requests(path="/api")) == 1
