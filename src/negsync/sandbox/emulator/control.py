"""The routes under /emulator/, for a benchmark or soak run that has the emulator in another process.

GET, PATCH   behaviour         the fields of `Behaviour`
GET          negs              every `NegSnapshot`
POST         negs              the arguments of `ByHand.create_neg`
POST         backendServices   the arguments of `ByHand.create_backend_service`
POST         backends          the arguments of `ByHand.put_backend`
GET, DELETE  requests          every `LoggedRequest`; DELETE returns the log that it clears
POST         projects          the arguments of `Emulator.add_project`

Each is about the first project, unless `?project=ID` names another.
"""

from collections.abc import Mapping

import msgspec

from negsync.sandbox.emulator.behaviour import Behaviour
from negsync.sandbox.emulator.calls import Reply
from negsync.sandbox.emulator.core import Emulator
from negsync.sandbox.emulator.errors import ApiError, Json

PREFIX = "/emulator/"


def control(emulator: Emulator, verb: str, path: str, query: Mapping[str, str], body: Json) -> Reply:
    try:
        emulator = emulator.in_project(query.get("project", emulator.project))
        match verb, path.removeprefix(PREFIX):
            case "GET", "behaviour":
                return Reply(200, msgspec.to_builtins(emulator.behaviour))
            case "GET", "negs":
                return Reply(200, {"items": emulator.by_hand.negs()})
            case "GET", "requests":
                return Reply(200, {"items": emulator.requests()})
            case "DELETE", "requests":
                return Reply(200, {"items": emulator.clear_requests()})
            case "PATCH", "behaviour":
                settings = msgspec.to_builtins(emulator.behaviour)
                if unknown := sorted(body.keys() - settings.keys()):
                    return Reply(400, f"Unknown settings: {', '.join(unknown)}")
                emulator.behaviour = msgspec.convert(settings | body, Behaviour)
            case "POST", "projects":
                emulator.add_project(**body)
            case "POST", "negs":
                emulator.by_hand.create_neg(**body)
            case "POST", "backendServices":
                emulator.by_hand.create_backend_service(**body)
            case "POST", "backends":
                emulator.by_hand.put_backend(**body)
            case _:
                return Reply(404, "Not Found")
    except (ApiError, TypeError, ValueError, msgspec.ValidationError) as error:
        return Reply(400, str(error))
    return Reply(200, {})
