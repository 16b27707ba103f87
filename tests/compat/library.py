"""Describes the public Python API, and the names that clusters store."""

import dataclasses
import inspect
import re

from negsync import endpoints
from negsync.model import keys

_PROTOCOLS = ("__enter__", "__exit__", "__iter__")


def api():
    return {name: _described(getattr(endpoints, name)) for name in endpoints.__all__}


def stored_names():
    """By value, so that a constant may be renamed."""
    return sorted({value for name, value in vars(keys).items() if name.isupper() and isinstance(value, str)})


def _described(public):
    if not inspect.isclass(public):
        return _signature(public) if callable(public) else {}
    if issubclass(public, Exception):
        return {"bases": [each.__name__ for each in public.__mro__ if each.__module__ == "builtins"]}
    methods = {
        name: _signature(method)
        for name, method in inspect.getmembers(public, inspect.isfunction)
        if not name.startswith("_") or name in _PROTOCOLS
    }
    facts = {"methods": methods, "generic": hasattr(public, "__class_getitem__")}
    if not inspect.isabstract(public):
        facts["constructor"] = _signature(public)
    if dataclasses.is_dataclass(public):
        facts["fields"] = {field.name: _type(field.type) for field in dataclasses.fields(public)}
        facts["traits"] = [
            each for each in ("eq", "order", "frozen") if getattr(public.__dataclass_params__, each)
        ]
    return {name: fact for name, fact in facts.items() if fact}


def _signature(function):
    signature, parameters, required = inspect.signature(function), {}, []
    for place, each in enumerate(signature.parameters.values()):
        if each.name == "self" or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        facts = parameters[each.name] = {"type": _type(each.annotation)}
        if each.kind is not each.KEYWORD_ONLY:
            facts["place"] = place
        if each.kind is not each.POSITIONAL_ONLY:
            facts["by name"] = True
        if each.default is each.empty:
            required.append(each.name)
        else:
            facts["default"] = repr(each.default)
    # As one text, so that another required parameter is a break and not an addition.
    return {
        "parameters": parameters,
        "required": " ".join(required),
        "returns": _type(signature.return_annotation),
    }


def _type(annotation):
    """Without module names, which are not public. A Literal is a list, so that it may gain values."""
    text = re.sub(r"(\w+\.)+(?=\w)|~", "", inspect.formatannotation(annotation))
    return list(annotation.__args__) if text.startswith("Literal[") else text
