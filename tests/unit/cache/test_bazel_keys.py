import contextlib
import hashlib

import pytest

from tests.unit.cache.test_tool_routes import MAIN, ask, blob_path, digest, field, status
from warmforge.cache.backend import chunks_of
from warmforge.cache.client.builds import BuildRoutes
from warmforge.cache.counts import HitCounts
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools.bazel.commands import Reuse, allowed_reuse
from warmforge.cache.tools.routes import ToolRoutes

HERE, THERE, TOOLS = "a" * 32, "b" * 32, "c" * 32
COMPILE = ("/usr/bin/gcc", "-O2", "-c", "a.c")
RESULT = b"\x20\x00"


def command(*arguments, output="bazel-out/a.o", **variables):
    pairs = [field(2, field(1, name.encode()) + field(2, value.encode())) for name, value in variables.items()]
    return b"".join([*(field(1, argument.encode()) for argument in arguments), *pairs, field(3, output.encode())])


@pytest.mark.parametrize(
    ("message", "usually", "if_native_may_hide"),
    [
        (command(*COMPILE), Reuse.ANY_MACHINE, Reuse.ANY_MACHINE),
        (command(*COMPILE, "native/a.c", "-Ia=native/", "-DA=native_b"), Reuse.ANY_MACHINE, Reuse.ANY_MACHINE),
        *(
            (command(*COMPILE, *flag.split("|")), Reuse.THIS_MACHINE, Reuse.THIS_MACHINE)
            for flag in ("-march=native", "-mcpu=native+sve", "-arch|native", "-Ctarget-cpu=native", "-xHost")
        ),
        (command("/bin/bash", "-c", "nvcc -arch native a.cu"), Reuse.THIS_MACHINE, Reuse.THIS_MACHINE),
        (command(*COMPILE, CUDAARCHS="native"), Reuse.THIS_MACHINE, Reuse.THIS_MACHINE),
        (command("test-setup.sh", TEST_SRCDIR="runfiles"), Reuse.THIS_MACHINE, Reuse.THIS_MACHINE),
        (command("/usr/bin/gcc", "@a.params"), Reuse.ANY_MACHINE, Reuse.THIS_MACHINE),
        (command("/usr/bin/gcc", "@a.params", output="bin/external/a.o"), Reuse.THIS_MACHINE, Reuse.THIS_MACHINE),
        (command("tools/wrapper", *COMPILE[1:]), Reuse.ANY_MACHINE, Reuse.THIS_MACHINE),
        (command("/bin/bash", "-c", "./make.sh"), Reuse.ANY_MACHINE, Reuse.THIS_MACHINE),
        (command("/bin/bash", "-c", "ln -sf a.so.1 $OUT"), Reuse.ANY_MACHINE, Reuse.THIS_MACHINE),
        (command("/bin/bash", "-c", 'ln -f -s "$PWD/a" b'), Reuse.NOWHERE, Reuse.NOWHERE),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_where_a_result_holds(message, usually, if_native_may_hide):
    assert (allowed_reuse(message, False), allowed_reuse(message, True)) == (usually, if_native_may_hide)


@pytest.fixture
def routes(tmp_path):
    with contextlib.closing(DiskStore(tmp_path, StoreLimits(8 << 20))) as store:
        yield ToolRoutes(LocalBackend(store), HitCounts())


async def upload(cache, build, message, *, with_command=True):
    action = field(1, digest(message))
    for blob in (action, message)[: 1 + with_command]:
        await ask(cache, "PUT", blob_path(blob).replace("bazel/", f"bazel/{build}"), blob)
    name = f"ac/{hashlib.sha256(action).hexdigest()}"
    assert await status(cache, "PUT", f"bazel/{build}{name}", RESULT) == 201
    return name


async def finders(cache, name):
    builds = ("", f"{TOOLS}/", f"image/{HERE}/", f"image/{THERE}/native/", f"{TOOLS}/{HERE}/")
    return {build for build in builds if await status(cache, "GET", f"bazel/{build}{name}") == 200}


async def test_who_finds_a_result(routes):
    cache, here = BuildRoutes(routes, assume_image=True), f"image/{HERE}/"
    shared = await upload(cache, here, command(*COMPILE))
    assert await finders(cache, shared) == {"", here, f"image/{THERE}/native/"}
    assert await status(routes, "GET", f"bazel/{shared}") == 200
    assert await status(BuildRoutes(routes, assume_image=False), "GET", f"bazel/{shared}") == 404
    assert await finders(cache, await upload(cache, here, command(*COMPILE, "-march=native"))) == {here}
    installed = await upload(cache, f"{TOOLS}/{THERE}/", command(*COMPILE, "-g"))
    assert await finders(cache, installed) == {f"{TOOLS}/", f"{TOOLS}/{HERE}/"}
    assert await finders(cache, await upload(cache, here, command("unseen"), with_command=False)) == set()


async def test_clients_that_name_no_image_and_no_tools_share_results(routes):
    path, access = f"bazel/ac/{'1' * 64}", MAIN.model_copy(update={"toolchain": ""})
    await ask(routes, "PUT", path, RESULT, access)
    assert await status(BuildRoutes(routes, assume_image=False), "GET", path, access=access) == 200


async def test_a_command_need_not_be_read_back(routes):
    class WriteOnlyBlobs(LocalBackend):
        async def get(self, access, key):
            return None if "/cas/" in key else await super().get(access, key)

    routes.backend.__class__ = WriteOnlyBlobs
    cache = BuildRoutes(routes, assume_image=True)
    assert "" in await finders(cache, await upload(cache, f"image/{HERE}/", command(*COMPILE)))


async def test_a_result_under_the_first_version_of_the_keys_is_not_found(routes):
    name = f"ac/{'1' * 64}"
    await routes.backend.put(MAIN, f"bazel/{name}/{MAIN.toolchain}", len(RESULT), chunks_of(RESULT))
    assert await finders(BuildRoutes(routes, assume_image=True), name) == set()
