"""What a command has read of one Google Cloud project."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.inventory import PROJECT, list_negs
from negsync.compute.api import Compute
from negsync.model.cloud import Backend, BackendServiceRef, Endpoint, NegRef, neg_of
from negsync.model.errors import CloudError, Fault
from negsync.runtime.clock import Clock

# For each NEG, its entry in each backend service that uses it.
Holders = dict[NegRef | None, dict[BackendServiceRef, Backend]]


class ProjectView:
    def __init__(self, cloud_cache: CloudCache, computes: Sequence[Compute], clock: Clock) -> None:
        """`computes` are the identities to try, in order. There is none if the cloud cannot be asked."""
        self.cache = cloud_cache
        self.name = cloud_cache.config.project
        self.compute = computes[0] if computes else None
        # What could not be read, and why.
        self.gaps: list[str] = []
        # Why zones that are not configured could not be searched. The controller goes on without that too.
        self.search_gap = ""
        self._computes = computes
        self._clock = clock
        self.list_negs = cache(self._list_negs)
        self.list_holders = cache(self._list_holders)

    def health_of(self, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
        return self.cache.neg(ref).health

    def contents_of(self, ref: NegRef) -> frozenset[Endpoint] | None:
        return self.cache.neg(ref).endpoints

    def is_missing(self, ref: NegRef) -> bool:
        return ref.zone in self.cache.coverage.zones and not self.cache.neg(ref).neg

    def _list_holders(self) -> tuple[Holders, Sequence[str]] | CloudError:
        """Also returns the scopes that did not answer."""
        assert self.compute
        try:
            listed, unreachable = self.compute.list_backends()
        except CloudError as error:
            return error
        holders: Holders = {}
        for ref, backends in listed.items():
            for backend in backends:
                holders.setdefault(neg_of(backend), {})[ref] = backend
        return holders, sorted(unreachable)

    def _list_negs(self) -> None:
        if not self.compute:
            self.cache.project_listed((), complete=False, skip=(), started=0.0)
            return
        errors = self._list_as(self.compute)
        for other in self._computes[1:]:
            denied = all(error and error.fault is Fault.DENIED for error in errors.values())
            if denied and not all((retried := self._list_as(other)).values()):
                self.compute, errors = other, retried
        project_error = errors.pop(PROJECT)
        self.gaps += [f"the NEGs in {zone}: {error}" for zone, error in errors.items() if error]
        if project_error and not errors:
            self.gaps.append(f"the project's NEGs: {project_error}")
        if not self.cache.coverage.project:
            self.search_gap = f"zones that are not configured: {project_error or 'some did not answer'}"

    def _list_as(self, compute: Compute) -> dict[str, CloudError | None]:
        zones = self.cache.config.zones
        scopes = (PROJECT, *zones)
        with ThreadPoolExecutor() as pool:
            errors = pool.map(lambda zone: list_negs(self.cache, compute, self._clock, zone, zones), scopes)
            return dict(zip(scopes, errors, strict=True))
