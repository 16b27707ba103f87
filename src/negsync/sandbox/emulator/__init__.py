"""An emulator of the part of the Compute API that hybrid NEGs need.

`Emulator` is the core: no threads, no I/O, and a clock that is passed in. `EmulatorServer` serves it on
loopback. It follows Google's documentation and has never been compared with Google Cloud itself. Where the
documentation leaves a question open, `Behaviour` has a switch.

It does not model:

- Which projects are attached to a Shared VPC host. A NEG may use the network of any project.
- Routes, instances, or the endpoints of any but hybrid NEGs. Subnets can be listed, and affect nothing.
- Real load balancers and health checks. Health follows the model in `traffic`, a delay, or what a test sets.
- `filter` and `orderBy` (refused), `fields` and unknown body fields (ignored), or lists of operations.
- IAM policies or token scopes. A permission is granted unless it is denied by name.
- The exact wording of validation errors.

It guesses that:

- A NEG can be read as soon as its insert is accepted, unless that insert is going to fail. Every other
  write takes effect when its operation's latency has passed.
- An insert needs `compute.networks.use`.
- A backend service that is being patched refuses another patch with `resourceNotReady`.
- A `requestId` reused for a different call, and an attach past 10,000 endpoints, are 400 `invalid`.
"""

from negsync.sandbox.emulator.behaviour import (
    Annotations,
    AttachDuringDrain,
    BadEndpoint,
    Behaviour,
    Drain,
    InUse,
    Lists,
    Overlap,
    Redundant,
    Transport,
)
from negsync.sandbox.emulator.by_hand import NegSnapshot
from negsync.sandbox.emulator.calls import Endpoint, LoggedRequest, Method, Reply
from negsync.sandbox.emulator.core import Emulator
from negsync.sandbox.emulator.errors import ApiError, ErrorKind
from negsync.sandbox.emulator.faults import (
    Delay,
    Fault,
    HttpError,
    NotJson,
    OperationError,
    ReplyLost,
    SlowOperation,
)
from negsync.sandbox.emulator.server import EmulatorServer
from negsync.sandbox.emulator.state import Health
from negsync.sandbox.emulator.traffic import Cut, Loss, Timing, Traffic

__all__ = [
    "Annotations",
    "ApiError",
    "AttachDuringDrain",
    "BadEndpoint",
    "Behaviour",
    "Cut",
    "Delay",
    "Drain",
    "Emulator",
    "EmulatorServer",
    "Endpoint",
    "ErrorKind",
    "Fault",
    "Health",
    "HttpError",
    "InUse",
    "Lists",
    "LoggedRequest",
    "Loss",
    "Method",
    "NegSnapshot",
    "NotJson",
    "OperationError",
    "Overlap",
    "Redundant",
    "Reply",
    "ReplyLost",
    "SlowOperation",
    "Timing",
    "Traffic",
    "Transport",
]
