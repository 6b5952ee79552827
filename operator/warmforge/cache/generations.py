"""How the shared cache tells a client with a store of its own about purges, and about the scope that a hit came from.

Each purge gives what it names a new generation. A client sends a mark of the generations that it has followed with
every request, and gets 409 if they are not the server's. So nothing that it kept from before a purge gets back in.
"""

import hashlib
import json

from warmforge.protocol.scopes import FORKS, CacheAccess

ALL_SCOPES = "all"
PATH = "purges"
MARK_HEADER = "warmforge-purges"
SCOPE_HEADER = "warmforge-scope"
OUTDATED_STATUS = 409

Generations = dict[str, str]  # by scope or ALL_SCOPES; only those that have been purged


def followed_scopes(access: CacheAccess) -> tuple[str, ...]:
    own = (access.write,) if access.write and access.write not in access.read else ()
    return (ALL_SCOPES, *access.read, *own, *((FORKS,) if access.fork else ()))


def mark(generations: Generations) -> str:
    if not generations:
        return "0"
    return hashlib.sha256(json.dumps(generations, sort_keys=True).encode()).hexdigest()[:16]
