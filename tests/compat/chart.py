"""Describes the chart's values, and what a values file renders to."""

import json

import yaml

from tests.support.tools import CHART, by_kind_and_name, helm


def describe(values_files):
    schema = json.loads((CHART / "values.schema.json").read_text())
    return {
        "defaults": yaml.safe_load((CHART / "values.yaml").read_text()),
        "schema": _allowed(schema, schema),
        "rendered": {file.name: _rendered(yaml.safe_load(file.read_text())) for file in values_files},
    }


def _allowed(node, schema):
    if "$ref" in node:
        node = schema["definitions"][node["$ref"].rpartition("/")[2]]
    types = node.get("type", [])
    facts = {
        "types": [types] if isinstance(types, str) else types,
        "choices": node.get("enum"),
        "keys": {name: _allowed(each, schema) for name, each in node.get("properties", {}).items()},
    }
    return {name: fact for name, fact in facts.items() if fact}


def _rendered(values):
    text = helm("template", values)
    objects = by_kind_and_name(text)
    deployment = objects["Deployment/negsync"]["spec"]
    return {
        "objects": sorted(objects),
        "settings": yaml.safe_load(objects["ConfigMap/negsync"]["data"]["settings.yaml"]),
        # As one text: Kubernetes refuses any change to a Deployment's selector, an addition too.
        "selector": json.dumps(deployment["selector"], sort_keys=True),
        "replicas": deployment["replicas"],
        "ports": deployment["template"]["spec"]["containers"][0]["ports"],
        # A value that is accepted and then ignored would drop out of this list.
        "values used": [path for path, value in _leaves(values) if str(value) in text],
    }


def _leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{path}.{key}".lstrip("."))
    elif value and not isinstance(value, bool):
        yield path, value
