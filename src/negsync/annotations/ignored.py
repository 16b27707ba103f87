"""Finds annotations that were plainly meant for negsync, but have no effect."""

from collections.abc import Iterator

from negsync.annotations.gke import asks_gke_for_negs, has_foreign_status, how_to_copy
from negsync.annotations.neg import parse_neg_annotation
from negsync.annotations.spec import is_managed, read_spec
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.problems import Notice, Reason, some
from negsync.model.spelling import misspelling

_NEED_A_NEG = (
    keys.TARGET,
    keys.READINESS,
    keys.FAIL_OPEN,
    keys.NODE_SELECTOR,
    keys.PRESTOP_SECONDS,
    keys.PAUSED,
)


def ignored_annotations(service: Service, settings: Settings | None = None) -> list[Notice]:
    """Only the controller passes `settings`, because a command cannot be sure which features it runs with."""
    if not service.annotations or service.deleted:
        return []
    # For a managed Service, the planner reports the unknown keys under negsync's prefix.
    managed = is_managed(service)
    typed = (key for key in service.annotations if not (managed and key.startswith(keys.PREFIX)))
    misspelt = list(filter(None, (misspelling(key, service.reads_gke) for key in typed)))
    unread = list(_unread(service))
    # A misspelt or unread annotation already explains why the Service asks for no NEG.
    messages = misspelt or ([] if unread else list(_without_neg(service)))
    messages += _without_feature(service, settings) if settings else ()
    return [Notice(Reason.ANNOTATION_IGNORED, message) for message in (*messages, *unread)]


def _unread(service: Service) -> Iterator[str]:
    for own, key in () if has_foreign_status(service) else keys.STAND_INS.items():
        asks = asks_gke_for_negs(service) if key == keys.GKE_NEG else key in service.annotations
        if asks and service.key_for(own) not in service.annotations:
            yield f"{key} is not read; {how_to_copy(own)}, or run negsync with --read-gke-annotations"


def _without_neg(service: Service) -> Iterator[str]:
    annotations, key, spec = service.annotations, service.key_for(keys.NEG), read_spec(service)
    # A Service that still has NEGs is releasing or keeping them, and its annotations apply to those.
    if spec.any or keys.FINALIZER in service.finalizers:
        return
    if key == keys.GKE_NEG and has_foreign_status(service):
        return
    port = service.ports[0].port if service.ports else 80
    ingress = key in annotations and parse_neg_annotation(annotations[key]).ingress
    # The manifest may be deployed to GKE as well, where the Ingress needs its NEGs.
    kept = '"ingress":true,' if ingress and key == keys.GKE_NEG else ""
    fix = f"""to get one, write {key}: '{{{kept}"exposed_ports":{{"{port}":{{}}}}}}'"""
    if ingress:
        yield f'{key}: "ingress" asks for no NEG, because negsync does not serve Ingresses; {fix}'
    elif idle := annotations.keys() & {*_NEED_A_NEG, service.key_for(keys.BACKENDS)}:
        yield f"{some(idle)}: no effect, because the Service asks for no NEG; {fix}"


def _without_feature(service: Service, settings: Settings) -> Iterator[str]:
    spec = read_spec(service)
    needs = {
        keys.READINESS: (settings.readiness_gates, "negsync runs with --readiness-gates"),
        keys.PRESTOP_SECONDS: (settings.webhook_bind_address, "negsync runs its admission webhook"),
        keys.NODE_SELECTOR: (spec.target in ("node-port", None), f"{keys.TARGET} is node-port"),
    }
    for key, (met, need) in needs.items():
        if spec.any and key in service.annotations and not met and key not in dict(spec.errors):
            yield f"{key}: no effect unless {need}; see to that, or remove the annotation"
