"""NEG names. Generated ones equal the Go controller's, so that its NEGs are found again."""

import hashlib
import re
from functools import lru_cache

from negsync.model.objects import Key

RESOURCE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
NAME_RULE = "up to 63 lower-case letters, digits and dashes, with a letter first and no dash last"
# In a chosen name, and in a grant of names, this stands for the cluster ID.
CLUSTER = "{cluster}"


@lru_cache(maxsize=4096)
def generated_name(cluster_id: str, service: Key, port: int) -> str:
    parts = (cluster_id[:8], *service, str(port))
    digest = hashlib.md5("".join(parts).encode(), usedforsecurity=False).hexdigest()
    return "-".join(("k8s1", *parts))[:54] + "-" + digest[:8]


def was_generated_for(name: str, service: Key, port: int) -> bool:
    """Tries every cluster ID that the name could hold, since the ID may have changed after it was made."""
    after_prefix = name.removeprefix("k8s1-")
    return any(generated_name(after_prefix[:length], service, port) == name for length in range(1, 9))
