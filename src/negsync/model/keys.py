"""The annotations, finalizer and conditions that negsync reads and writes. Clusters store these names."""

NEG = "solutions.cloud.google.com/hybrid-neg"
NEG_STATUS = "solutions.cloud.google.com/hybrid-neg-status"
FINALIZER = "solutions.cloud.google.com/hybrid-neg"

PREFIX = "negsync.dev/"
PAUSED = PREFIX + "paused"
TARGET = PREFIX + "target"
READINESS = PREFIX + "readiness"
BACKENDS = PREFIX + "backend-services"
BACKENDS_STATUS = PREFIX + "backend-services-status"
UNLISTED_STATUS = PREFIX + "unlisted-negs-status"
PROJECT_STATUS = PREFIX + "project-status"
CLASS = PREFIX + "class"
REFLECT = PREFIX + "reflect"
ACCEPT_FROM = PREFIX + "accept-from"
FAIL_OPEN = PREFIX + "fail-open"
PROTECTED = PREFIX + "protected"
NODE_SELECTOR = PREFIX + "node-selector"
PRESTOP_SECONDS = PREFIX + "prestop-seconds"
LEASE_SETTINGS = PREFIX + "settings"
# A label of a pod or a namespace.
INJECT = PREFIX + "inject"
# Marks the dry runs with which `doctor` tests the webhook.
PROBE = PREFIX + "probe"

LINKERD_OPAQUE_PORTS = "config.linkerd.io/opaque-ports"

GKE_NEG = "cloud.google.com/neg"
GKE_NEG_STATUS = "cloud.google.com/neg-status"
AUTONEG = "controller.autoneg.dev/neg"
AUTONEG_SYNC = "controller.autoneg.dev/sync"
# What negsync last wrote to GKE's status key, so that it can tell its own value from GKE's.
GKE_STATUS_COPY = PREFIX + "gke-neg-status"
# The key that `--read-gke-annotations` reads where a Service lacks negsync's own.
STAND_INS = {NEG: GKE_NEG, BACKENDS: AUTONEG}

SYNCED = PREFIX + "Synced"
SERVING = PREFIX + "Serving"
GATE = PREFIX + "load-balancer-ready"

STATUS_KEYS = (NEG_STATUS, BACKENDS_STATUS, UNLISTED_STATUS, PROJECT_STATUS)
GKE_STATUS_KEYS = (GKE_NEG_STATUS, GKE_STATUS_COPY)
WRITTEN_KEYS = (*STATUS_KEYS, *GKE_STATUS_KEYS)
USER_KEYS = (
    NEG,
    CLASS,
    PAUSED,
    TARGET,
    READINESS,
    BACKENDS,
    REFLECT,
    ACCEPT_FROM,
    FAIL_OPEN,
    PROTECTED,
    NODE_SELECTOR,
    PRESTOP_SECONDS,
)
SERVICE_ANNOTATIONS = (*USER_KEYS, *STATUS_KEYS, GKE_STATUS_COPY)
GKE_ANNOTATIONS = (GKE_NEG, GKE_NEG_STATUS, AUTONEG, AUTONEG_SYNC)
