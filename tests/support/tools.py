"""The programs that check deploy/, the workflows and the manual: on PATH, or fetched from conda-forge."""

import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from negsync.sandbox.binaries import ensure_programs
from negsync.sandbox.demo import KUBECTL_PACKAGE

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/negsync"
HOME_NAMESPACE = "hybrid-neg-system"
LEAST_VALUES = {"projectId": "my-project", "zoneMapping": {"us-east-1a": "us-east4-a"}}

GOOGLE_PROVIDER = "terraform-provider-google==7.33.0"
_PACKAGES = {
    "actionlint": "actionlint==1.7.12",
    "helm": "kubernetes-helm==4.2.0",
    "jq": "jq==1.8.2",
    "kubectl": KUBECTL_PACKAGE,
    "kustomize": "kustomize==5.8.1",
    "tofu": "opentofu==1.11.5",
}


class ToolError(AssertionError):
    pass


def tool(name, *args, stdin=None, cwd=ROOT, env=None):
    """Returns its output. It gets an empty home and none of this environment, so no user's settings."""
    program = ensure_programs({_PACKAGES[name]: [name]})[name]
    with tempfile.TemporaryDirectory() as home:
        # The loopback guard cannot see into Go. A proxy that nobody serves stops these from calling out.
        offline = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:1")
        own = {"HOME": home, "PATH": os.defpath, "CHECKPOINT_DISABLE": "1", **offline, **(env or {})}
        done = subprocess.run([program, *args], input=stdin, cwd=cwd, env=own, capture_output=True, text=True)
    if done.returncode:
        raise ToolError(f"{name} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def helm(command, values, *args, release="negsync", chart=CHART):
    options = ["--namespace", HOME_NAMESPACE, "--values", "-", *args]
    return tool("helm", command, release, chart, *options, stdin=yaml.safe_dump(values))


def render(values, **options):
    return by_kind_and_name(helm("template", values, **options))


def by_kind_and_name(text):
    """Keyed `Kind/name`, or `Kind/namespace/name` outside negsync's own namespace."""
    objects = {}
    for each in filter(None, yaml.safe_load_all(text)):
        namespace = each["metadata"].get("namespace", HOME_NAMESPACE)
        scope = "" if namespace == HOME_NAMESPACE else f"{namespace}/"
        key = f"{each['kind']}/{scope}{each['metadata']['name']}"
        assert key not in objects
        objects[key] = each
    return objects
