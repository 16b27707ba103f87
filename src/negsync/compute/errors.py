"""Sorts the Compute API's failures into the faults that negsync acts on."""

import re
from collections.abc import Iterable

import msgspec

from negsync.compute.wire import ErrorReply
from negsync.model.cloud import BackendServiceRef
from negsync.model.errors import CloudError, Fault

# A reason is camelCase in a reply and UPPER_SNAKE in an operation, so both are folded.
_BY_REASON = {
    "notfound": Fault.NOT_FOUND,
    "resourcenotfound": Fault.NOT_FOUND,
    "alreadyexists": Fault.EXISTS,
    "resourcealreadyexists": Fault.EXISTS,
    "resourceinusebyanotherresource": Fault.IN_USE,
    "resourcenotready": Fault.BUSY,
    "ratelimitexceeded": Fault.THROTTLED,
    "userratelimitexceeded": Fault.THROTTLED,
    "resourceoperationrateexceeded": Fault.THROTTLED,
    "quotaexceeded": Fault.QUOTA,
    "forbidden": Fault.DENIED,
    "conditionnotmet": Fault.CONFLICT,
    "invalid": Fault.INVALID,
    "invalidfieldvalue": Fault.INVALID,
}
_BY_STATUS = {
    400: Fault.INVALID,
    401: Fault.DENIED,
    403: Fault.DENIED,
    404: Fault.NOT_FOUND,
    409: Fault.EXISTS,
    412: Fault.CONFLICT,
    429: Fault.THROTTLED,
}
_HOLDER = re.compile(
    r"used by '(?:[^']*?/)?projects/([^/]+)/(?:global|regions/([^/]+))/backendServices/([^/']+)'"
)
_TOKEN = re.compile(r"(?:ya29\.|eyJ|\b1//)[-\w.]+|[-\w.+=]{100,}")


class CredentialsError(CloudError):
    """No valid access token could be obtained. That says nothing about any permission."""


class TokenRefusedError(CredentialsError):
    """Google answered 401, so the call is worth another try with a new token."""


class ResourceThrottledError(CloudError):
    """Google throttles the operations on one resource, and not the project's calls."""


class UnconfirmedError(CloudError):
    """A write's operation could not be read, and its effect never showed."""


def classify(status: int, reasons: Iterable[str], message: str) -> CloudError:
    folded = [reason.replace("_", "").lower() for reason in reasons]
    fault = next(filter(None, map(_BY_REASON.get, folded)), _BY_STATUS.get(status, Fault.UNAVAILABLE))
    kind = ResourceThrottledError if "resourceoperationrateexceeded" in folded else CloudError
    return kind(fault, redact(message) or f"the Compute API gave no reason for a failure ({fault})")


def error_from_reply(status: int, body: bytes) -> CloudError:
    try:
        error = msgspec.json.decode(body, type=ErrorReply).error
    except msgspec.DecodeError:
        # A proxy answered in Google's place, so even a 404 says nothing about the resource.
        fault = Fault.THROTTLED if status == 429 else Fault.UNAVAILABLE
        return CloudError(fault, f"the Compute API answered {status}, and not in JSON")
    return classify(status, (detail.reason for detail in error.errors), error.message)


def holder_of(error: CloudError, project: str) -> BackendServiceRef | None:
    """The backend service of this project that a refused delete names."""
    match = _HOLDER.search(str(error))
    return BackendServiceRef(match[3], match[2] or "") if match and match[1] == project else None


def redact(text: str) -> str:
    """One line, without anything that looks like a token: this text goes into logs and Events."""
    return _TOKEN.sub("[redacted]", " ".join(text.split()))[:600]
