"""Writes the names of the settings and the keys of a class into the chart's schema, for `make schema`."""

import json

from negsync.config.classes import CLASS_KEYS, MOST_CLASSES
from negsync.config.options import options_of
from negsync.config.settings import Settings
from negsync.controllers.reflect.settings import ReflectSettings
from tests.support.tools import CHART

SCHEMA = CHART / "values.schema.json"


def _only(keys):
    return {
        "$comment": "Written by `make schema`.",
        "additionalProperties": False,
        "properties": {key: {} for key in sorted(keys)},
    }


def current_schema():
    """Only names are checked, because a setting's value has many forms, which negsync's own parser knows."""
    schema = json.loads(SCHEMA.read_text())
    schema["definitions"]["runSettings"] = _only(options_of(Settings))
    schema["definitions"]["reflectSettings"] = _only(options_of(ReflectSettings))
    neg_class = _only(CLASS_KEYS) | {"type": "object", "required": ["name"]}
    schema["properties"]["classes"] = {"type": "array", "maxItems": MOST_CLASSES, "items": neg_class}
    return schema


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(current_schema(), indent=2) + "\n")
