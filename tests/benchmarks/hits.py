"""Authenticated hits on the shared cache, against one nginx worker with the same objects and no authentication.

Both speak TLS, with the same certificate.
"""

import hashlib
import os
import re
import urllib.request
from collections.abc import Iterator
from functools import partial

from sandbox import debian, tools
from sandbox.commands import run as run_program
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.rows import Rounds, Row, Target
from tests.benchmarks.servers import Nginx, SharedCache

TARGETS = {200_000: 0.5, 2_000: 0.25}
OBJECTS = 200
CONNECTIONS = 32

# Asks for each of the paths that follow `--` in turn.
_WRK_SCRIPT = """
local requests, turn = {}, 0
function init(paths)
  for index, path in ipairs(paths) do requests[index] = wrk.format("GET", wrk.path .. path) end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary)
  local e = summary.errors
  print("totals", summary.requests, summary.bytes, summary.duration, e.connect + e.read + e.write + e.status)
end
"""


def run(bench: Bench) -> Iterator[Row]:
    shared = SharedCache(bench)
    urls = {
        "shared cache": f"{shared.repository_url}/bazel/cas/",
        "nginx": f"{Nginx(bench, shared.pem).url}/bazel/cas/",
    }
    authorization = f"Bearer {shared.token}"
    programs = tools.debian_root("bench")
    script = bench.folder / "paths.lua"
    script.write_text(_WRK_SCRIPT)

    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=shared.tls)
    )

    def store(content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        for url in urls.values():
            request = urllib.request.Request(url + name, content, {"Authorization": authorization}, method="PUT")
            opener.open(request, timeout=30).close()
        return name

    def hits_per_second(url: str, names: list[str], size: int) -> float:
        options = ["-t1", f"-c{CONNECTIONS}", "-d1s", "-s", script, "-H", f"Authorization: {authorization}"]
        output = run_program("wrk", *options, url, "--", *names, env=debian.environment(programs)).stdout
        requests, received, microseconds, errors = map(float, re.search(r"totals(.*)", output)[1].split())
        require(requests and not errors and received >= requests * size, f"Not every request was a hit:\n{output}")
        return requests / microseconds * 1e6

    for size, target in TARGETS.items():
        names = [store(os.urandom(size)) for _ in range(OBJECTS)]
        rounds = Rounds(
            bench.size(9, 1), {who: partial(hits_per_second, url, names, size) for who, url in urls.items()}
        )
        name = f"Authenticated hits, {size // 1000} kB"
        yield rounds.row(name, "/s", "shared cache", "nginx", Target("ratio", "at least", target))
