"""Bazel projects that build offline, and that need no toolchain, so that little is loaded."""

import functools
import tempfile
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from sandbox.store import cached

# Builds this small never repay the JVM's optimizing compiler or its parallel garbage collector.
_SHORT_RUN = ("--host_jvm_args=-XX:TieredStopAtLevel=1", "--host_jvm_args=-XX:+UseSerialGC")

_RULES = """
def _run(ctx):
    out = (ctx.actions.declare_directory if ctx.attr.tree else ctx.actions.declare_file)(ctx.label.name)
    flags = ctx.actions.args().add_all(ctx.attr.flags).use_param_file("@%s", use_always = True)
    ctx.actions.run_shell(
        outputs = [out],
        inputs = ctx.files.srcs,
        command = "OUT=%s; %s" % (out.path, ctx.attr.cmd),
        arguments = [flags] if ctx.attr.flags else [],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([out]))]

def _check(ctx):
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(out, "#!/bin/sh\\n" + ctx.attr.cmd, is_executable = True)
    return [DefaultInfo(executable = out)]

run = rule(_run, attrs = {
    "cmd": attr.string(),
    "flags": attr.string_list(),
    "srcs": attr.label_list(allow_files = True),
    "tree": attr.bool(),
})
check_test = rule(_check, attrs = {"cmd": attr.string()}, test = True)
"""


def project(targets, rc=""):
    """`targets` may use `run`, whose command writes $OUT, and `check_test`."""
    build = f'load(":rules.bzl", "check_test", "run")\n{targets}\n'
    return {"WORKSPACE": "", "rules.bzl": _RULES, "BUILD": build, ".bazelrc": _offline_settings() + rc}


@functools.cache
def quick_start():
    """Startup options that save CPU. The JVM maps Bazel's classes from an archive instead of parsing them."""
    prefix = tools.conda_env("toolchain")

    def archive_classes(folder):
        with tempfile.TemporaryDirectory() as scratch:
            for name, text in project('cc_library(name = "a", srcs = ["a.c"])').items():
                Path(scratch, name).write_text(text)
            Path(scratch, "a.c").touch()
            record = f"--host_jvm_args=-XX:ArchiveClassesAtExit={folder}/classes.jsa"
            startup = ("--batch", f"--output_base={scratch}/.out", *_SHORT_RUN, record)
            env = {"PATH": "/usr/bin:/bin", "HOME": scratch, "JAVA_HOME": f"{prefix}/lib/jvm"}
            run(prefix / "bin/bazel", *startup, "build", "//:a", f"--disk_cache={scratch}/.cache", cwd=scratch, env=env)

    archive = cached("bazel-classes", [prefix, _SHORT_RUN], archive_classes) / "classes.jsa"
    # The JVM would print remarks about the archive amid Bazel's own output.
    return (*_SHORT_RUN, f"--host_jvm_args=-XX:SharedArchiveFile={archive}", "--host_jvm_args=-Xlog:disable")


@functools.cache
def _offline_settings():
    def fill(folder):
        (folder / "coverage").mkdir()
        (folder / "coverage/WORKSPACE").touch()
        group = 'filegroup(name = "{}", visibility = ["//visibility:public"])\n'
        (folder / "coverage/BUILD").write_text(group.format("coverage_report_generator") + group.format("lcov_merger"))
        tools.write_bazel_stubs(folder)

    folder = cached("bazel-offline", 1, fill)
    coverage = f"common --override_repository=remote_coverage_tools={folder}/coverage\n"
    return (folder / "offline.bazelrc").read_text() + coverage + "build --spawn_strategy=local\n"
