"""Authenticated hits on the shared cache, against one nginx worker with the same objects and no authentication.

Both speak TLS, with the same certificate.
"""

import contextlib
import hashlib
import http.client
import os
import re
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from sandbox import debian, tools
from sandbox.commands import run as run_program
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.rows import Rounds, Row, Target
from tests.benchmarks.servers import Nginx, SharedCache

# The size of an entry, how many are asked for in turn, and the target. The server remembers the index's records of the
# first two sets, but has to query its index for each hit on the third.
SETS = ((200_000, 200, 0.8), (2_000, 200, 0.6), (2_000, 5_000, None))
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

    def store(size: int, count: int) -> list[str]:
        contents = {hashlib.sha256(content).hexdigest(): content for content in map(os.urandom, [size] * count)}
        for url in map(urlsplit, urls.values()):
            with contextlib.closing(http.client.HTTPSConnection(url.netloc, timeout=30, context=shared.tls)) as server:
                for name, content in contents.items():
                    server.request("PUT", url.path + name, content, {"Authorization": authorization})
                    server.getresponse().read()
        return list(contents)

    def hits_per_second(url: str, names: list[str], size: int) -> float:
        options = ["-t1", f"-c{CONNECTIONS}", "-d1s", "-s", script, "-H", f"Authorization: {authorization}"]
        output = run_program("wrk", *options, url, "--", *names, env=debian.environment(programs)).stdout
        requests, received, microseconds, errors = map(float, re.search(r"totals(.*)", output)[1].split())
        require(requests and not errors and received >= requests * size, f"Not every request was a hit:\n{output}")
        return requests / microseconds * 1e6

    for size, count, target in SETS:
        names = store(size, bench.size(count, 20))
        rounds = Rounds(
            bench.size(9, 1), {who: partial(hits_per_second, url, names, size) for who, url in urls.items()}
        )
        name = f"Authenticated hits, {count:,} entries of {size // 1000} kB"
        yield rounds.row(name, "/s", "shared cache", "nginx", target and Target("ratio", "at least", target))
