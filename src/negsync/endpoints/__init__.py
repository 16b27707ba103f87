"""The watcher core: which addresses are ready behind a Service port. These names are negsync's public API."""

from negsync.endpoints.library.cluster import Cluster
from negsync.endpoints.library.pods import PodUpdate
from negsync.endpoints.library.subscription import Address, Subscription, Update
from negsync.model.errors import NegsyncError

__all__ = ["Address", "Cluster", "NegsyncError", "PodUpdate", "Subscription", "Update"]
