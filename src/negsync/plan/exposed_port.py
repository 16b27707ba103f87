"""One exposed port of a Service, with the NEG names that it has."""

from collections.abc import Sequence

from msgspec import Struct

from negsync.annotations.backends import Membership
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.ownership import NegOwnership


class Port(Struct, frozen=True):
    number: int
    # The name of the Service port that is followed, if that is known.
    name: str | None
    desired: DesiredEndpoints
    # None while it cannot be told which name the port has.
    active: NegOwnership | None
    replaced: Sequence[NegOwnership]
    memberships: Sequence[Membership]
    # False while an annotation is in error, or the port cannot be served. No NEG is then created or deleted.
    valid: bool
    # Whether the port's NEGs are taken out of the backend services that `memberships` does not name.
    exclusive: bool

    @property
    def names(self) -> list[NegOwnership]:
        return [*filter(None, [self.active]), *self.replaced]
