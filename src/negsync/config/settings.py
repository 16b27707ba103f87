"""The settings of `run`, which the other commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from negsync.config import values
from negsync.config.classes import NegClass, parse_classes
from negsync.config.grants import NO_GRANT, AddressGrants, Grants, address_grants, grants, name_grants
from negsync.config.options import option
from negsync.model.address_map import AddressMap
from negsync.model.errors import NegsyncError
from negsync.model.selector import Selector

DEFAULT_LEASE = "hybrid-neg-controller-manager"

# ruff: noqa: RUF009
go_option = partial(option, from_go=True)


def _selector(text: str) -> Selector:
    # The time that parsing takes grows with the square of the length.
    if len(text) > 16 << 10:
        raise ValueError("it is longer than 16 KiB")
    return Selector.parse(text)


def _timeout(help: str) -> int:
    seconds: int = go_option("SECONDS", values.count, "300", help)
    return seconds


@dataclass(frozen=True, kw_only=True)
class ProcessSettings:
    """What every long-running command has."""

    namespaces: tuple[str, ...] = option(
        "NAME,...", values.list_of(values.namespace), "", "Serve only these namespaces."
    )
    endpoint_source: str = option(
        "slices|endpoints", values.one_of("slices", "endpoints"), "slices", "Where endpoints are read from."
    )
    address_map: AddressMap = option(
        "RANGE=RANGE,...",
        values.address_map,
        "",
        "Translate addresses one to one, for a cluster behind static NAT.",
    )
    leader_elect: bool = option("BOOL", values.boolean, "true", "Act only while holding the Lease.")
    leader_election_id: str = option(
        "NAME", values.object_name, DEFAULT_LEASE, "The Lease's name.", local=True
    )
    leader_election_namespace: str = option(
        "NAME",
        values.namespace,
        "",
        "The Lease's namespace. Default: POD_NAMESPACE, the pod's own, or hybrid-neg-system.",
        local=True,
    )
    workers: int = option("N", partial(values.count, most=256), "4", "Services worked on at once.")
    reconcile_requeue_delay_seconds: int = go_option(
        "SECONDS", values.count, "10", "The longest wait before a failure is retried."
    )
    watch_timeout: float = option(
        "DURATION", values.period, "45s", "How long a watch may stay silent before it is opened again."
    )
    metrics_bind_address: tuple[str, int] | None = go_option(
        "ADDRESS", values.bind_address, ":8080", "Where /metrics is served; 0 is off.", local=True
    )
    health_probe_bind_address: tuple[str, int] | None = go_option(
        "ADDRESS",
        values.bind_address,
        ":8081",
        "Where /healthz and /readyz are served; 0 is off.",
        local=True,
    )
    log_level: str = option(
        "LEVEL",
        values.one_of("debug", "info", "warning", "error"),
        "info",
        "debug, info, warning or error.",
        local=True,
    )
    log_format: str = option(
        "json|text", values.one_of("json", "text"), "", "Default: text on a terminal, else JSON.", local=True
    )


@dataclass(frozen=True, kw_only=True)
class _CloudSettings:
    project_id: str = go_option("ID", values.project, "", "The NEGs' project. Default: the credentials'.")
    network: str = go_option(
        "NAME", values.network, "default", "The VPC network, or its path for Shared VPC."
    )
    zone_mapping: Mapping[str, str] = go_option(
        "ZONE=ZONE,...",
        values.zone_mapping,
        "",
        "The Compute Engine zone for each Kubernetes zone.",
    )
    neg_zones: tuple[str, ...] = go_option(
        "ZONE,...",
        values.list_of(values.zone),
        "",
        "The zones that get NEGs. Default: the mapping's targets, or on Google Cloud this region's zones.",
    )
    default_neg_zone: str = go_option(
        "ZONE", values.zone, "", "For endpoints whose zone is not mapped. Default: the first NEG zone."
    )
    classes: tuple[NegClass, ...] = option(
        "JSON", parse_classes, "", "Other projects, networks, zones and identities that Services may use."
    )
    cluster_id: str = go_option(
        "ID",
        values.cluster_id,
        "",
        "Goes into NEG names. Default: from ConfigMap kube-system/ingress-uid, or the cluster's UID.",
    )
    compute_endpoint: str = option(
        "URL",
        values.api_endpoint,
        "https://compute.googleapis.com",
        "The Compute API. http:// is for loopback, and sends no credentials.",
        local=True,
    )
    compute_reads_per_minute: int = option(
        "N", partial(values.count, least=10), "1000", "Compute reads in any 60 s."
    )
    compute_writes_per_minute: int = option(
        "N", partial(values.count, least=10), "1000", "Compute writes in any 60 s."
    )
    timeout_create_zonal_neg_seconds: int = _timeout("The time limit for creating a NEG.")
    timeout_delete_zonal_neg_seconds: int = _timeout("The time limit for deleting a NEG.")
    timeout_sync_zonal_neg_seconds: int = _timeout(
        "The time limit for an attach or a backend service update. A draining detach has none."
    )
    timeout_sync_service_endpoints_seconds: int = _timeout(
        "Also limits an attach or a backend service update. The shorter limit applies."
    )


@dataclass(frozen=True, kw_only=True)
class Settings(ProcessSettings, _CloudSettings):
    kubeconfig: str = option(
        "FILE", str, "", "Default: KUBECONFIG, the pod's own account, or ~/.kube/config.", local=True
    )
    context: str = go_option("NAME", str, "", "The kubeconfig's context.", local=True)
    exclude_system_namespaces: bool = go_option(
        "BOOL", values.boolean, "true", "Skip namespaces that end in -system, unless --namespaces names them."
    )
    service_selector: Selector = option("SELECTOR", _selector, "", "Serve only Services with these labels.")
    allow_adopt: Grants = option(
        "NAMESPACE=NAME,...", grants, "", "Globs of unmarked NEGs that may be borrowed."
    )
    allow_backend_service: Grants = option(
        "NAMESPACE=NAME,...", grants, "", "Globs of backend services that may be joined."
    )
    allow_neg_name: Grants = option(
        "NAMESPACE=NAME,...",
        name_grants,
        "",
        "Globs of the NEG names that may be chosen. Default: any.",
        empty=NO_GRANT,
    )
    max_negs_per_namespace: int | None = option(
        "N",
        values.count_or_none,
        "",
        "The most NEG names that a namespace may have. Default: no limit.",
        empty=None,
    )
    allow_address_range: AddressGrants = option(
        "NAMESPACE=CIDR,...",
        address_grants,
        "",
        "The addresses that may be attached. Default: any.",
        empty=NO_GRANT,
    )
    read_gke_annotations: bool = option(
        "BOOL", values.boolean, "false", "Also serve Services that carry GKE's and Autoneg's annotations."
    )
    take_over: tuple[str, ...] = option(
        "UID,...",
        values.list_of(values.uid),
        "",
        "Former clusters whose NEGs are now this one's. Their endpoints stay until a new one works.",
    )
    orphans: str = option(
        "delete|report",
        values.one_of("delete", "report"),
        "delete",
        "What to do with a NEG no Service wants.",
    )
    orphan_grace: float = option("DURATION", values.duration, "10m", "How long an unwanted NEG is kept.")
    finalizer_timeout: float = option(
        "DURATION", values.duration, "10m", "The longest that negsync holds up a Service's deletion."
    )
    readiness_gates: bool = option("BOOL", values.boolean, "false", "Manage the pod readiness gate.")
    gate_settle: float = option(
        "DURATION",
        values.duration,
        "30s",
        "How long an endpoint must be attached to count as working, where no health is shown.",
    )
    gate_timeout: float | None = option(
        "DURATION",
        values.duration_or_never,
        "never",
        "Open a gate that has waited this long, whatever the risk.",
    )
    drift_period: float = option(
        "DURATION", values.period, "25s", "How often each zone's NEGs are checked for existence and size."
    )
    resync_period: float = option("DURATION", values.period, "15m", "How often each NEG is read in full.")
    handover_timeout: float = option(
        "DURATION",
        values.duration,
        "30s",
        "How long a handover waits before it is reported, or drops endpoints not known to work; 0s is off.",
    )
    exclude_zones: tuple[str, ...] = option(
        "ZONE,...",
        values.list_of(values.label_value),
        "",
        "Kubernetes zones whose endpoints are detached, unless a port has no others.",
    )
    capacity: float = option(
        "PERCENT", values.capacity, "100", "The most capacity of any backend that negsync joined; 0 drains."
    )
    preflight: bool = option(
        "BOOL",
        values.boolean,
        "false",
        "Stay unready, and leave the Lease alone, while the cloud shows a setting to be wrong.",
        local=True,
    )
    webhook_bind_address: tuple[str, int] | None = option(
        "ADDRESS", values.bind_address, "0", "Where the admission webhook is served; 0 is off.", local=True
    )
    webhook_cert_dir: str = option(
        "DIRECTORY",
        str,
        "",
        "The directory of the webhook's tls.crt and tls.key. It takes the place of --webhook-secret.",
        local=True,
    )
    webhook_secret: str = option(
        "NAME",
        values.object_name,
        "",
        "The Secret, in the Lease's namespace, in which negsync keeps a certificate that it issues itself.",
    )
    webhook_configuration: str = option(
        "NAME",
        values.object_name,
        "",
        "The name of negsync's mutating and validating webhook configurations.",
    )
    prestop_seconds: int = option(
        "SECONDS", values.prestop_seconds, "60", "The preStop sleep that the webhook adds to pods; 0 is off."
    )
    dry_run: bool = option(
        "BOOL", values.boolean, "false", "Log the writes, and make none.", local=True, empty=None
    )

    def __post_init__(self) -> None:
        zones = self.configured_zones
        for flag, targets in (
            ("--zone-mapping", self.zone_mapping.values()),
            ("--default-neg-zone", [self.default_neg_zone] if self.default_neg_zone else []),
        ):
            if zones and (strays := sorted(set(targets) - set(zones))):
                raise NegsyncError(f"{flag}: {strays[0]} is not among the NEG zones; add it to --neg-zones")
        for zone in sorted(set(self.exclude_zones) - self.zone_mapping.keys()):
            if sources := sorted(key for key, target in self.zone_mapping.items() if target == zone):
                raise NegsyncError(
                    f"--exclude-zones takes Kubernetes zones; for {zone}, give {','.join(sources)}"
                )
        for each in self.classes:
            try:
                self.of_class(each)
            except NegsyncError as error:
                # In a class, these settings are keys and not flags.
                raise NegsyncError(f"class {each.name!r}: {str(error).replace('--', '')}") from None

    def of_class(self, neg_class: NegClass) -> "Settings":
        settings = replace(self, classes=(), **neg_class.overrides)
        # If one project were named twice, a Service's NEGs would pass for its own former ones.
        projects = {self.project_id, settings.project_id}
        if len(projects) > 1 and (number := next(filter(str.isdigit, sorted(projects)), None)):
            raise NegsyncError(f"{number} is a project's number; with several projects, give each one's ID")
        return settings

    @property
    def configured_zones(self) -> tuple[str, ...]:
        """The NEG zones, sorted. Empty if they have to be discovered."""
        return tuple(sorted(set(self.neg_zones or self.zone_mapping.values())))

    @property
    def is_shard(self) -> bool:
        return bool(self.namespaces or self.service_selector.requirements)
