"""The cache's routes in a server that works for one build: a pod's agent, or `cache connect`."""

from warmforge.cache.http.admission import AdmissionRules
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.tools import registry
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.protocol.scopes import CacheAccess

# The waits are long: there is no other caller to be fair to, and a busy build tool stops reading now and then.
ONE_BUILD = AdmissionRules(wait_seconds=60, pause_seconds=10, is_read_whole=registry.is_read_whole)


class BuildRoutes:
    """`ToolRoutes` behind each tool's `ToolProtocol.build_adapter`, which also describes `assume_image`."""

    def __init__(self, routes: ToolRoutes, *, assume_image: bool) -> None:
        self._routes = routes
        self._adapters = {
            name: tool.build_adapter(assume_image=assume_image) for name, tool in registry.PROTOCOLS.items()
        }

    async def handle(self, request: Request, reply: Reply, path: str, access: CacheAccess | None) -> None:
        backend = self._routes.backend
        if adapt := self._adapters.get(path.partition("/")[0]):
            backend, path = adapt(backend, path, access)
        await self._routes.handle(request, reply, path, access, backend)
