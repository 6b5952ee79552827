"""Files as people save them give the result of a clean one, or an error that names the cause."""

import pytest

CLEAN = """on: push
jobs:
  a:
    runs-on: gpu-larg
  b:
    runs-on: l4
    timeout-minutes: 30
    steps:
      - run: |
          make
          docker build .
"""
SAME = {
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "comments": CLEAN.replace("l4\n", "l4 # größer\n") + "# the end",
    "anchors": CLEAN.replace("on: push", "env: {POOL: &pool l4}").replace("runs-on: l4", "runs-on: *pool"),
    "quotes": CLEAN.replace("30", '"30"').replace("runs-on: l4", "'runs-on': \"l4\""),
    "markers": CLEAN.replace("on: push", "---") + "...\n",
}
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


def matrix(axes):
    values = ", ".join(f"a{n}: [1, 2]" for n in range(axes))
    return f"jobs:\n  a:\n    runs-on: l4\n    strategy: {{matrix: {{{values}}}}}"


REFUSED = {
    "not UTF-8": (CLEAN.replace("l4\n", "l4 # größer\n").encode("cp1252"), 6),
    "U+0000": (CLEAN.encode("utf-16-le"), 1),
    "a tab": (CLEAN.replace("    timeout", "\ttimeout"), 7),
    "a no-break space": (CLEAN.replace("on: push", "on:\xa0push"), 1),
    "a Markdown fence": (f"```yaml\n{CLEAN}```", 1),
    "no merge keys": (CLEAN.replace("  a:", "  a: &a") + "  c: {<<: *a}", 12),
    "already on line 3": (CLEAN + "  a: {}", 12),
    "no complete anchor": ("jobs: &a {b: *a}", 1),
    "several YAML documents": (f"{CLEAN}---\n{CLEAN}", 1),
    "no `jobs`": ("", 1),
    "no `runs-on`": ("jobs:\n  a:\n  runs-on: {uses: x}", 2),
    "larger than 1 MiB": (CLEAN + "#" * 2**20, 1),
    "aliases": (BOMB, 6),
    "64 levels": ("[" * 100 + "]" * 100, 1),
    "nested": (TOWER, 64),
    "512 jobs": (matrix(9), 4),
    "too many combinations": (matrix(60), 4),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_result(project, form):
    clean = project.report(CLEAN)
    assert [(found["line"], found["rule"]) for found in clean["findings"]] == [
        (4, "unserved-labels"),
        (11, "needs-docker"),
    ]
    assert project.report(SAME[form]) == clean


@pytest.mark.parametrize("cause", REFUSED)
def test_a_named_error(project, cause):
    saved, line = REFUSED[cause]
    (found,) = project.report(saved)["findings"]
    assert (found["rule"], found["line"]) == ("invalid-workflow", line)
    assert cause in found["message"]


def test_files_their_folder_and_the_root_are_the_same(project):
    project.workflow.write_text(CLEAN)
    project.workflow.with_name("README.md").write_text("{")
    forms = [["."], [".github"], [".github/workflows/"], [".github/workflows/ci.yml", "."]]
    (said,) = {project.run(*paths, "-f", "values.yaml").stdout for paths in forms}
    assert said.endswith("2 errors and 0 warnings in 1 file.\n")


def test_pools_from_manifests_and_from_values_that_change_earlier_ones(project, tmp_path):
    (tmp_path / "more.yaml").write_text("pools: {gpu-large: {docker: {enabled: true}}, cuda-12: null}")
    (tmp_path / "pools.yaml").write_text(
        "kind: Secret\n---\nkind: RunnerPool\nmetadata: {name: gpu-larg}\n"
        "spec: {github: {url: 'https://GitHub.com/Acme/App.git/', secretName: github}, maxRunners: '2'}\n---\n"
    )
    flags = ["-f", "more.yaml", "-f", "pools.yaml", "--repository", "acme/app"]
    assert [found["rule"] for found in project.report(CLEAN, *flags)["findings"]] == ["missing-timeout"]
    assert "No pool has the label `cuda-12`" in project.said("runs-on: cuda-12", *flags)[0]


@pytest.mark.parametrize(
    ("arguments", "values", "named"),
    [
        (["absent.yml"], "", "absent.yml does not exist"),
        ([".", "-f", "absent.yaml"], "", "absent.yaml:1: The file cannot be read"),
        ([".", "--repository", "other/app"], "", "No pool serves other/app"),
        (["."], "pools:\n  cuda-12: {lables: [x]}", "more.yaml:2: Pool cuda-12, lables: No such field"),
        (["."], "pools: {new: 3}", "Pool new, spec"),
        (["."], "pools: {gpu-large: ~, cuda-12: ~, docker: ~, release: ~}", "No pool is defined"),
        (["."], "x-a: &a {image: a}\npools: {docker: {image: b, <<: *a}}", "more.yaml:2: Helm lets this merge key"),
        (["."], BOMB, "more.yaml:6: The file is too large"),
    ],
    ids=range(8),
)
def test_bad_arguments(project, tmp_path, arguments, values, named):
    project.workflow.write_text(CLEAN)
    (tmp_path / "more.yaml").write_text(values)
    done = project.run(*arguments, "-f", "values.yaml", "-f", "more.yaml")
    assert (done.exit_code, done.stdout) == (1, "")
    assert named in done.stderr
