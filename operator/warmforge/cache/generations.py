"""How the shared cache tells a client that keeps copies, such as an agent with a volume, about purges.

Each purge gives the purged scope a new generation, a random string. With every request, a client sends its "mark": a
hash of the generations that it has applied to its own store. If the server's generations differ, it answers 409, and
the client fetches them and purges its copies. So a client cannot upload an entry that a purge has removed.
"""

import hashlib
import json

from warmforge.protocol.scopes import FORKS, CacheAccess

ALL_SCOPES = "all"
PATH = "purges"
MARK_HEADER = "warmforge-purges"
SCOPE_HEADER = "warmforge-scope"
OUTDATED_STATUS = 409

Generations = dict[str, str]  # by scope, or ALL_SCOPES; a scope that was never purged is left out


def followed_scopes(access: CacheAccess) -> tuple[str, ...]:
    own = (access.write,) if access.write and access.write not in access.read else ()
    return (ALL_SCOPES, *access.read, *own, *((FORKS,) if access.fork else ()))


def mark(generations: Generations) -> str:
    if not generations:
        return "0"
    return hashlib.sha256(json.dumps(generations, sort_keys=True).encode()).hexdigest()[:16]
