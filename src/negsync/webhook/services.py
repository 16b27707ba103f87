"""Which changes to a Service are refused."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from negsync.annotations.spec import read_spec
from negsync.config.cluster import ClusterConfig
from negsync.config.manifests import Manifest
from negsync.kube.decode.objects import Raw, decode_service
from negsync.kube.decode.wire import Wire
from negsync.model import keys
from negsync.model.objects import Service
from negsync.tools.lint.checks import check_service
from negsync.tools.lint.fields import ANNOTATIONS, Mistake, stray_keys
from negsync.webhook.review import Decision


class _Written(Wire):
    spec: dict[str, Any] = msgspec.field(default_factory=dict)


def check_edit(new: Raw, old: Raw | None, config: ClusterConfig, others: Sequence[Service]) -> Decision:
    """Refuses the errors that the edit introduces. `old` is None when the Service is being created.

    Errors that the Service already had are only warnings, so they block neither an unrelated edit nor
    negsync's own patches. `others` are the Services of its namespace.
    """
    reads_gke = config.settings.read_gke_annotations
    service = decode_service(new, reads_gke)
    if service.deleted or not config.in_shard(service):
        return Decision()
    before = decode_service(old, reads_gke) if old else Service(service.key)
    # The status says which NEGs exist, and a limit spares those. An edit must not grant itself that.
    status = {key: text for key, text in before.annotations.items() if key in keys.STATUS_KEYS}
    found = _mistakes(new, status, config, others)
    known = {_cause(each) for each in _mistakes(old, status, config, others)} if old and found else set()
    errors = [each.message for each in found if each.severity == "error" and _cause(each) not in known]
    errors += _unprotected_releases(before, service)
    return Decision(errors, [each.message for each in found if each.message not in errors])


def check_deletion(old: Raw, config: ClusterConfig, namespace_is_ending: Callable[[], bool]) -> Decision:
    service = decode_service(old)
    protected = config.in_shard(service) and read_spec(service).protected and not service.deleted
    if not protected or namespace_is_ending():
        return Decision()
    fix = "to delete it and release its NEGs, first remove that annotation"
    return Decision([f"Service {service.key} has {keys.PROTECTED}; {fix}"])


def _unprotected_releases(old: Service, new: Service) -> list[str]:
    """A manifest that has lost all of its annotations by accident has lost its protection too."""
    before, after = read_spec(old), read_spec(new)
    removes = before.ports.keys() - after.ports.keys() or (before.any and not after.any)
    if not before.protected or after.protected or after.broken or not removes:
        return []
    cause = f"this edit removes {keys.PROTECTED}, and also ports that {old.key_for(keys.NEG)} exposes"
    return [f"{cause}; to release their NEGs, first remove only {keys.PROTECTED}"]


def _mistakes(
    raw: Raw, status: dict[str, str], config: ClusterConfig, others: Sequence[Service]
) -> list[Mistake]:
    """What `lint` finds in the Service, if `status` is its status annotations."""
    service = decode_service(raw, config.settings.read_gke_annotations)
    typed = {key: value for key, value in service.annotations.items() if key not in keys.STATUS_KEYS}
    service = msgspec.structs.replace(service, annotations=typed | status)
    body = {"kind": "Service", "metadata": {"annotations": typed}}
    manifest = Manifest("", body, {(*ANNOTATIONS, key): 0 for key in typed}, ())
    written = msgspec.json.decode(raw, type=_Written).spec
    return [*stray_keys(manifest, service.reads_gke), *check_service(service, config, others, written)]


def _cause(mistake: Mistake) -> str:
    """The message without its advice, which an unrelated edit can change: it may list the Service's ports."""
    return mistake.message.rsplit("; ", 1)[0]
