"""What a starting Bazel is told. In its place is a script that reads ~/.bazelrc's import as Bazel's client does."""

import os
import re
import signal
import subprocess
import tempfile

import pytest

from sandbox.store import cache_home
from tests.integration import agent_harness
from tests.integration.agent_harness import BASH, wait_for
from tests.support.small_image import small_image

new_pod, operator = agent_harness.new_pod, agent_harness.operator

CLIENT = f"""#!{BASH}
pipe=$(sed -n 's/^try-import //p' ~/.bazelrc)
[[ ! -e $pipe ]] || while read -r line; do echo "$line"; done <"$pipe"
"""


@pytest.fixture
def pod(new_pod):
    return in_workspace(new_pod())


def in_workspace(pod, **image_environment):
    pod.container_prefix = small_image()
    pod.begin_job(**image_environment)
    (pod.workspace / "MODULE.bazel").touch()
    (pod.home / "client").write_text(CLIENT)
    return pod


def told(pod, arguments="build //...", before=""):
    return pod.step(BASH, "-ec", f"{before}\n{BASH} ~/client {arguments}")


def keys(pod, before="", arguments="build"):
    """Those of the installed tools and of the machine."""
    return re.search(r"--remote_cache=http://127.0.0.1:\d+/bazel/(\w+)/(\S+) ", told(pod, arguments, before)).groups()


def program(path, text):
    return f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\n%s\\n' '{text}' >{path}; chmod +x {path}\n"


OWN = [
    ("build --remote_cache=grpc://c", "build", "--remote_cache"),
    ("common --remote_cache ''  # off", "build", "--remote_cache"),
    ("build --remote_upload_local_results=False", "test", "--remote_upload_local_results"),
    ("build:a --config b\r\nbuild:b \\\r\n  '--remote_executor=grpc://e'", "test --config a", "--remote_executor"),
    ("test --noremote_accept_cached", "coverage", "--noremote_accept_cached"),
    ("build --enable_platform_specific_config\nbuild:linux --remote_cache=c", "run", "--remote_cache"),
    ('import "%workspace%/other rc"', "build", "--remote_cache"),
    ("", "--bazelrc 'other rc' build", "--remote_cache"),
    ("", "--output_base build build --remote_executor grpc://e", "--remote_executor"),
    ("", "--bazelrc=<(echo) build", "--bazelrc"),
    ("startup --digest_function=blake3", "build", "--digest_function"),
    ("build --google_default_credentials", "build", "--google_default_credentials"),
]
CLASHING = [
    ("", "build --remote_download_outputs toplevel", "--remote_download_outputs"),
    ("build --config=ci\nbuild:ci --remote_download_minimal", "build --config=ci", "--remote_download_minimal"),
    ("test --remote_download_toplevel", "test", "--remote_download_toplevel"),
    ("common --credential_helper=tools/helper", "build", "--credential_helper"),
]
OURS = [
    ("build --config=ci\nbuild:ci --remote_download_minimal", "build --remote_download_outputs=all"),
    ("common --credential_helper=*.example.com=tools/helper", "build"),
    ("build:rbe --remote_executor=grpc://e\n# build --remote_cache=c", "build"),
    ("build --copt='-DA=a --remote_cache=c' # --remote_cache=c", "build"),
    ("test --remote_cache=c\nbuild --remote_executor= --remote_upload_local_results", "build"),
    ("build --remote_cache=c", "--noworkspace_rc build"),
    ("build:a --config=a\nimport %workspace%/.bazelrc", "run --config=a //:x -- --remote_cache=c"),
    ("build --copt=$(touch${IFS}ran) --action_env='x[$(touch ran)]'", "build"),
]


def test_the_projects_remote_settings_stand_whole_or_ours_apply_and_the_log_says_which(pod):
    (pod.workspace / "other rc").write_text("build --remote_cache=https://user:secret@c\n")
    for rc, arguments, _ in OWN:
        (pod.workspace / ".bazelrc").write_text(rc)
        assert told(pod, arguments).strip() == "", rc
    log = pod.hook("COMPLETED")
    assert set(re.findall(r"it sets (\S+), so the project's own", log)) == {option for *_, option in OWN}
    assert not re.search("Bazel used|secret", log)
    for rc, arguments in OURS:
        (pod.workspace / ".bazelrc").write_text(rc)
        assert "--remote_download_outputs=all" in told(pod, arguments, "mkdir -p sub; cd sub"), rc
    assert "Bazel used Warmforge's cache" in pod.hook("COMPLETED")
    assert not list(pod.folder.rglob("ran"))


def test_a_build_gets_no_cache_if_that_would_leave_outputs_off_the_disk_or_ask_a_credential_helper(pod):
    for rc, arguments, option in CLASHING:
        (pod.workspace / ".bazelrc").write_text(rc)
        assert told(pod, arguments).strip() == "", rc
        assert f"it sets {option}," in pod.hook("COMPLETED")


def test_each_way_to_install_a_tool_changes_its_key_and_installing_the_same_again_does_not(pod, tmp_path):
    path = f"PATH=$PATH:{tmp_path}/prefix/bin\n"
    (pod.workspace / "BUILD").write_text(f'genrule(cmd = "{tmp_path}/named/tool >$@")')
    ways = [
        program(f"{tmp_path}/prefix/bin/tool", "1"),
        program(f"{tmp_path}/prefix/bin/tool", "2"),
        program(f"{tmp_path}/prefix/lib/python/package.py", "1"),
        program(f"{tmp_path}/far/tool", "1") + f"ln -sf {tmp_path}/far/tool {tmp_path}/prefix/bin/link",
        program(f"{tmp_path}/far/tool", "2"),
        program("~/.local/lib/package.py", "1"),
        program("~/tools/tool", "1"),
        program(f"{tmp_path}/named/tool", "1"),
        f"rm {tmp_path}/prefix/lib/python/package.py",
    ]
    found = [keys(pod, path + way) for way in ["", *ways]]
    assert len({installed for installed, _ in found}) == len(found)
    assert len({machine for _, machine in found}) == 1
    noise = [
        program(f"{tmp_path}/prefix/bin/tool", "2"),
        program(f"{tmp_path}/prefix/bin/bazelisk", ""),
        program(f"{tmp_path}/prefix/lib/libcuda.so.580", ""),
        program(f"{tmp_path}/prefix/lib/__pycache__/a.pyc", ""),
        program("an-edited-script", ""),
    ]
    assert keys(pod, path + "".join(noise)) == found[-1]


@pytest.mark.parametrize(
    ("before", "arguments", "file"),
    [
        ("PATH=$PATH:$T/bazel/bin", "", "$T/bazel/bin/tool"),
        ("PATH=$PATH:$T/env/bin; mkdir -p $T/env/bin", "", "$T/env/lib/pkgs/tool.py"),
        ("", "--copt -I$T/include", "$T/include/v.h"),
        ("", "--define SDK=$T/sdk", "$T/sdk/v.h"),
        ("", "--linkopt=-Wl,-rpath,$T/lib,-z,now", "$T/lib/libv.so"),
        ("", "--@sdk//:path=$T/sdk", "$T/sdk/v.h"),
        ("""echo "linkopts = ['-L$T/lib']" >BUILD""", "", "$T/lib/libv.a"),
        ("""echo "linkopts = ['$T/lib/libv.a']" >BUILD""", "", "$T/lib/libv.a"),
        ("", "", "~/lib/tool.py"),
    ],
)
def test_a_file_counts_wherever_the_build_names_its_folder(pod, tmp_path, before, arguments, file):
    write = f"T={tmp_path}/installed; {before}\nmkdir -p $(dirname {file}); echo >{file}"
    assert keys(pod, f"{write} 1", f"build {arguments}") != keys(pod, f"{write} 2", f"build {arguments}")


@pytest.mark.parametrize(
    "setup",
    [
        "mkdir -p .venv/{bin,lib}; echo $PWD/src >.venv/lib/__editable__.tool.pth; PATH=$PWD/.venv/bin:$PATH",
        "export CUDA_PATH=$PWD/src",
    ],
)
def test_an_editable_package_and_a_toolkit_that_a_variable_names_count(pod, setup):
    edit = f"mkdir -p src; {setup}; echo >src/tool.py"
    assert keys(pod, f"{edit} 1") == keys(pod, f"{edit} 1") != keys(pod, f"{edit} 2")


def test_condas_downloads_do_not_count(pod, tmp_path):
    write = f"C={tmp_path}/conda; PATH=$PATH:$C/bin; mkdir -p $C/{{bin,pkgs}}; echo >$C/pkgs/urls.txt"
    assert keys(pod, f"{write} 1") == keys(pod, f"{write} 2")


def test_the_next_step_has_the_cache_after_one_wrote_the_home_rc_anew_as_setup_bazel_does(pod, tmp_path):
    def step(script):
        (tmp_path / "step.sh").write_text(script)
        variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_WORKSPACE": str(pod.workspace)}
        return pod.step(f"{pod.runner_dir}/_shells/bash", "-e", f"{tmp_path}/step.sh", **variables)

    step("printf 'build --color=no' >~/.bazelrc")
    assert "--remote_cache" in step("bash ~/client build")
    assert step("head -n 1 ~/.bazelrc; grep -c try-import ~/.bazelrc") == "build --color=no\n1\n"
    step("echo own >ci.bazelrc; ln -sf $PWD/ci.bazelrc ~/.bazelrc")
    assert step("cat ci.bazelrc") == "own\n"


def test_the_images_own_tools_count_only_once_a_step_replaces_or_removes_one(new_pod):
    with tempfile.TemporaryDirectory(dir=cache_home()) as image:  # what lies in /tmp is never taken for the image's
        subprocess.run([BASH, "-ec", program(f"{image}/bin/a", "1") + program(f"{image}/bin/b", "1")], check=True)
        pod = in_workspace(new_pod(), PATH=f"/usr/bin:/bin:{image}/bin")
        steps = ["", program(f"{image}/bin/__pycache__/a.pyc", ""), f"rm -r {image}/bin/{{a,__pycache__}}"]
        steps.append(f"echo 2 >>{image}/bin/b; touch -d 2001-01-01 {image}/bin/b")
        untouched, compiled, removed, replaced = (keys(pod, step)[0] for step in steps)
    assert untouched == compiled == "image"
    assert len({untouched, removed, replaced}) == 3


def test_the_machines_key_holds_the_gpus_model_count_and_driver_but_not_their_serial_numbers(pod, tmp_path):
    def with_gpus(*gpus):
        text = "; ".join(f'echo "{gpu}"' for gpu in gpus)
        return keys(pod, program(f"{tmp_path}/driver/nvidia-smi", text) + f"PATH=$PATH:{tmp_path}/driver")

    found = [keys(pod), *(with_gpus(*gpus) for gpus in (["L4, 580"], ["L4, 535"], ["T4, 580"], ["L4, 580"] * 2))]
    assert len({installed for installed, _ in found}) == 1
    assert len({machine for _, machine in found}) == len(found)
    assert with_gpus("L4 (UUID: GPU-1)") == with_gpus("L4 (UUID: GPU-2)")


def test_native_counts_in_options_that_hold_and_in_scripts(pod):
    (pod.workspace / ".bazelrc").write_text("build:fast --copt=-march=native\n")
    (pod.workspace / "BUILD").write_text("native.glob()")
    assert not keys(pod)[1].endswith("/native")
    assert keys(pod, arguments="build --config=fast")[1].endswith("/native")
    assert keys(pod, "echo 'cc -mcpu=native' >make.sh")[1].endswith("/native")


def test_two_that_read_one_pipe_get_nothing_and_the_next_is_served(pod):
    both = f"exec 5<{pod.runner_dir}/_bazel/rc; cat <&5 & cat <&5; wait"
    assert pod.step(BASH, "-c", both).strip() == ""
    assert "--remote_cache" in told(pod)


def test_bazel_does_not_wait_for_a_server_that_was_killed(pod):
    folder = pod.runner_dir / "_bazel"
    here = subprocess.run(["find", "/proc", "-maxdepth", "2", "-name", "cwd", "-lname", folder], capture_output=True)
    server = min(int(line.split(b"/")[2]) for line in here.stdout.split())  # its watcher is started after it
    os.kill(server, signal.SIGKILL)
    wait_for(lambda: not (folder / "rc").exists())
    assert told(pod) == ""
