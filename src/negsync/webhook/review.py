"""The AdmissionReview that the API server sends, and the one that it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from negsync.kube.decode.wire import Wire
from negsync.webhook.server import BadRequestError

# One step of a JSON Patch.
Operation = dict[str, Any]


class Resource(Wire):
    resource: str = ""


class Request(Wire):
    uid: str
    operation: str
    resource: Resource
    # The namespace goes into a URL, and anyone who can reach the webhook can choose it.
    namespace: Annotated[str, msgspec.Meta(pattern=r"\A[-a-z0-9]{0,63}\Z")] = ""
    sub_resource: str = ""
    dry_run: bool = False
    # These two are JSON's null when the operation has no such object.
    object: msgspec.Raw = msgspec.Raw(b"null")
    old_object: msgspec.Raw = msgspec.Raw(b"null")

    def is_about(self, resource: str, *operations: str) -> bool:
        return self.resource.resource == resource and not self.sub_resource and self.operation in operations


class _Review(Wire):
    api_version: Literal["admission.k8s.io/v1"]
    request: Request


@dataclass(frozen=True)
class Decision:
    """The request is refused if there is any error."""

    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    patch: Sequence[Operation] = ()


def answer(decide: Callable[[Request], Decision], body: bytes) -> bytes:
    try:
        review = msgspec.json.decode(body, type=_Review)
        decision = decide(review.request)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequestError(f"this is not a valid AdmissionReview: {error}") from error
    response: dict[str, object] = {"uid": review.request.uid, "allowed": not decision.errors}
    if decision.errors:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": "\n".join(decision.errors)}
    if decision.warnings:
        response["warnings"] = decision.warnings
    if decision.patch:
        # msgspec writes bytes as base64, which is the form that the API server expects.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(decision.patch)}
    return msgspec.json.encode(
        {"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response}
    )
