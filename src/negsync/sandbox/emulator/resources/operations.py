"""Operations: accepted now, applied later, and forgotten in the end."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.calls import Call
from negsync.sandbox.emulator.errors import ApiError, Json
from negsync.sandbox.emulator.paging import list_body, page
from negsync.sandbox.emulator.state import BackendService, Cloud, Neg, link

_UUID = re.compile(r"(?![0-]+$)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

# A step does its work, or raises ApiError. It may keep the operation open by naming a time and a next step.
Step = Callable[[], "tuple[float, Step] | None"]


@dataclass(slots=True)
class Operation:
    path: str
    target_name: str
    fields: Json  # Replaced, never changed, because replies share it.
    next_step_at: float
    done: bool = False
    watchers: set[Callable[[], None]] = field(default_factory=set)


class Operations:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.by_path: dict[str, Operation] = {}
        self._by_request_id: dict[str, tuple[int, Operation]] = {}
        self._open_in_region: Counter[str] = Counter()

    def get(self, path: str) -> Operation:
        if path not in self.by_path:
            raise errors.not_found(path)
        return self.by_path[path]

    def list_zone(self, call: Call) -> Json:
        # This is the only filter that is modelled, and `page` refuses any other.
        if only_open := call.query.get("filter") == "status != DONE":
            call = replace(call, query={**call.query, "filter": ""})
        shown = (path for path, each in self.by_path.items() if not (only_open and each.done))
        paths, token = page(self._cloud, call, (path for path in shown if path.startswith(call.path)))
        return list_body("operationList", [self.by_path[path].fields for path in paths], token)

    def admit(self, call: Call) -> Operation | None:
        """Check that a write may start. If it repeats an earlier one, return that one's operation."""
        request_id = call.query.get("requestId")
        if request_id is not None:
            if not _UUID.fullmatch(request_id):
                raise errors.invalid("requestId", request_id, "Must be a UUID other than zero.")
            if request_id in self._by_request_id:
                digest, operation = self._by_request_id[request_id]
                if digest != _digest(call):
                    raise errors.invalid("requestId", request_id, "Already used for a different request.")
                return operation
        limit = self._cloud.behaviour.operations_per_region
        if limit is not None and self._open_in_region[call.region] >= limit:
            raise errors.rate_limited()
        return None

    def start(self, call: Call, kind: str, target: Neg | BackendService, step: Step) -> Json:
        cloud = self._cloud
        number, started = cloud.new_id(), cloud.timestamp()
        path = f"{call.scope}/operations/operation-{number}"
        fields = {
            "kind": "compute#operation",
            "id": number,
            "name": f"operation-{number}",
            "operationType": kind,
            "targetLink": link(target.path),
            "targetId": target.fields["id"],
            "status": "RUNNING",
            "progress": 0,
            "insertTime": started,
            "startTime": started,
            "selfLink": link(path),
        }
        if call.region:
            fields["zone" if call.zone else "region"] = link(call.scope)
        due = cloud.now + cloud.behaviour.operation_latency + call.extra_latency
        operation = self.by_path[path] = Operation(path, target.fields["name"], fields, due)
        if "requestId" in call.query:
            fields["clientOperationId"] = call.query["requestId"]
            self._by_request_id[call.query["requestId"]] = (_digest(call), operation)
        target.open_operations += 1
        self._open_in_region[call.region] += 1
        cloud.at(due, lambda: self._run(operation, call, target, step))
        return fields

    def _run(self, operation: Operation, call: Call, target: Neg | BackendService, step: Step) -> None:
        cloud = self._cloud
        failure = call.failure
        if failure is None:
            try:
                following = step()
            except ApiError as error:
                failure = error
            else:
                if following is not None:
                    operation.next_step_at, next_step = following
                    cloud.at(operation.next_step_at, lambda: self._run(operation, call, target, next_step))
                    return
        operation.done = True
        operation.fields = operation.fields | {
            "status": "DONE",
            "progress": 100,
            "endTime": cloud.timestamp(),
        }
        if failure is not None:
            operation.fields |= failure.as_operation_fields(with_http_status=not call.omit_http_status)
        target.open_operations -= 1
        self._open_in_region[call.region] -= 1
        cloud.at(cloud.now + cloud.behaviour.operation_retention, lambda: self._forget(operation))
        while operation.watchers:
            operation.watchers.pop()()

    def _forget(self, operation: Operation) -> None:
        del self.by_path[operation.path]
        self._by_request_id.pop(operation.fields.get("clientOperationId", ""), None)


def _digest(call: Call) -> int:
    return hash((call.method, call.path, repr(call.body)))
