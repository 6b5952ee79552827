"""Real Bazel takes seconds to start. So the jobs share one server, which each resets, and a case has several targets.

test_bazel_settings.py tries more without Bazel, and the end-to-end tests start a new one in each pod.
"""

import contextlib
import os
import shutil
import signal

import pytest

from sandbox import tools
from tests.equivalence.comparison import Case, each, exactly, none_hit
from tests.equivalence.compilers import build_and_run, printing
from tests.equivalence.from_shared_cache import EmptyVolumeMachine
from tests.integration import tier_harness
from tests.support.bazel import project, quick_start
from tests.support.small_image import small_image

shared = tier_harness.shared

# Called by its path, as bazelisk does. It prints times and strategies, so only a script's own lines are compared.
BAZEL = """
bazel() { $BAZEL --output_base="${LOG%/*}/bazel" --max_idle_secs=300 $QUICK_START "$@" >>"$LOG" 2>&1; }
bazel clean
"""


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bazel")
    yield folder
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((folder / "bazel/server/server.pid.txt").read_text()), signal.SIGKILL)


@pytest.fixture
def machine_folder(shared_folder):
    shutil.rmtree(shared_folder / "volume", ignore_errors=True)
    return shared_folder


def case(script, targets, files=None, rc="", **rest):
    def make():
        prefix = tools.conda_env("toolchain")
        env = {"BAZEL": f"{prefix}/bin/bazel", "JAVA_HOME": f"{prefix}/lib/jvm", "QUICK_START": " ".join(quick_start())}
        env |= rest.get("env", {})
        settings = rest | {"env": env, "container_prefix": small_image()}
        return Case(BAZEL + script, project(targets, rc) | (files or {}), **settings)

    return make


def prints(text):
    return f"#!/bin/sh\necho {text}\n"


# The driver's files come and go, and `gpu` stands for any program that asks it.
DRIVER = {"$SYSTEM/bin/gpu": "#!/bin/sh\nnvidia-smi 2>/dev/null || echo 0\n"}
NEW_DRIVER = {"$SYSTEM/bin/nvidia-smi": prints(580), "$SYSTEM/lib/libcuda.so.580.1": "580"}

test_case = each(
    {
        "a test on another driver": case(
            "bazel test //... && echo passed || echo failed $?",
            'run(name = "shared", cmd = "echo >$OUT")\ncheck_test(name = "kernel", cmd = "[ $(gpu) -ge 570 ]")',
            DRIVER | NEW_DRIVER,
            change={"$SYSTEM/bin/nvidia-smi": prints(535), "$SYSTEM/lib/libcuda.so.580.1": None},
            changed=lambda hits, misses: hits == 1 and misses > 0,
        ),
        "native in a command, a parameter file and a script, on a pool without a GPU": case(
            "bazel build //...; cat bazel-bin/{typed,listed,scripted}",
            """
cc_library(name = "shared", srcs = ["a.c"], linkstatic = True)
run(name = "typed", cmd = "gpu -arch=native >$OUT")
run(name = "listed", cmd = "gpu $1 >$OUT", flags = ["-arch=native"])
run(name = "scripted", cmd = "sh tune.sh >$OUT", srcs = ["tune.sh"])""",
            DRIVER | NEW_DRIVER | {"a.c": "int a;\n", "tune.sh": "gpu -march=native\n"},
            change=dict.fromkeys(NEW_DRIVER),
            outputs=("bazel-bin/_objs/shared/*",),  # with the .d file
            changed=exactly(1, 4),  # the compile, but not its archive, which has a parameter file
        ),
        "a step replaces a tool between two builds of one server": case(
            """
            for version in 1 $LATER; do
              printf '#!/bin/sh\\necho %s\\n' $version >$SYSTEM/bin/codegen; chmod +x $SYSTEM/bin/codegen
              bazel clean; bazel build //:made; cat bazel-bin/made
            done""",
            'run(name = "made", cmd = "codegen >$OUT")',
            env={"LATER": "2"},
            env_change={"LATER": "3"},
            changed=exactly(1, 1),
        ),
        "the project's remote executor": case(
            "bazel build --config=rbe //... || echo exit $?; grep -o UNAVAILABLE $LOG | uniq",
            'run(name = "made", cmd = "touch $OUT")',
            {"ci.bazelrc": "build:rbe --config=far\nbuild:far --remote_executor unix:missing.sock\n"},
            rc="try-import %workspace%/ci.bazelrc\nbuild --remote_retries=0\n",
            warm=none_hit,
        ),
        # bazelbuild/bazel#9296: a new system header leaves the key as it was.
        "a step upgrades a header outside the workspace": case(
            """
            mkdir -p $SYSTEM/include; echo "#define V $VERSION" >$SYSTEM/include/v.h
            bazel build //:value; cat bazel-bin/value""",
            """run(name = "value", cmd = "echo V | cpp -P -I$SYSTEM/include -include v.h >$OUT")""",
            rc="build --action_env=SYSTEM\n",
            env={"VERSION": "1"},
            env_change={"VERSION": "2"},
        ),
        # bazelbuild/bazel#3360: the result is stored under the key of the source as it was before.
        "a source that changes while its action runs": case(
            "[ -z $EDITS ] || touch ../edit; bazel build //:copy; cat bazel-bin/copy",
            """run(name = "copy", srcs = ["source"], cmd = '''
                real=$(readlink -f source); [ ! -e ${real%/*}/../edit ] || echo edited >$real; cat source >$OUT''')""",
            {"source": "as committed\n"},
            env={"EDITS": "1"},
            env_change={"EDITS": ""},
            warm=none_hit,
        ),
        # bazelbuild/bazel#4840 and #25671: a hit turns links into files, and leaves out empty folders.
        "outputs with links and empty folders": case(
            "bazel build //...; cd bazel-bin; find absolute relative hollow -printf '%y %p %l\\n' | sort",
            """
run(name = "absolute", cmd = "ln -s /etc/os-release $OUT")
run(name = "relative", cmd = "cd $OUT; touch a; ln -s a b", tree = True)
run(name = "hollow", cmd = "mkdir $OUT/empty; touch $OUT/a", tree = True)""",
            warm=exactly(1, 2),
        ),
        # "Known issues" of Bazel's page on remote caching: tools outside the workspace are not tracked.
        "a package that a tool imports is upgraded in a virtual environment": case(
            """
            mkdir -p .venv/{bin,lib}; cp tool .venv/bin; echo "echo $VERSION" >.venv/lib/package.sh
            PATH=$PWD/.venv/bin:$PATH bazel build //:made; cat bazel-bin/made""",
            'run(name = "made", cmd = "tool >$OUT")',
            {"tool": '#!/bin/sh\n. "${0%/*}/../lib/package.sh"\n'},
            env={"VERSION": "1"},
            env_change={"VERSION": "2"},
        ),
    }
)


def test_prefetched_actions_and_compiles(machine_folder, operator, shared):
    """After the change, what the last job read is still prefetched, and must not be used."""
    changing = case(
        f"bazel build //...; cat bazel-bin/{{kept,copied}}; {build_and_run('-Ifirst -Isecond')}",
        'run(name = "kept", cmd = "echo kept >$OUT")\nrun(name = "copied", cmd = "cat a >$OUT", srcs = ["a"])',
        {"a": "1\n", "main.c": printing("V", '#include "v.h"'), "first/keep": "", "second/v.h": "#define V 1\n"},
        change={"a": "2\n", "first/v.h": "#define V 2\n"},
        warm=exactly(3, 0),
        changed=exactly(1, 2),
    )
    EmptyVolumeMachine(machine_folder, operator, shared).check(changing())
    assert shared.metric("prefetched_total") > 0
