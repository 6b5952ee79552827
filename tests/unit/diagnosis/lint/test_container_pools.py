import pytest

CASES = {
    "container: ubuntu:24.04": [],
    "container: {image: docker.io/library/ubuntu, options: --gpus all -e A=1 --shm-size 2g}": [],
    "container: ${{ vars.IMAGE }}": [],
    "container: {image: 'ghcr.io/${{ vars.X }}', options: '${{ vars.OPTIONS }}'}": [],
    "steps: []": ["5 error needs-container"],
    "container: ${{ matrix.none }}": ["6 error needs-container"],
    "container:\n  image: debian:12": ["7 error image-not-allowed"],
    "container:\n  image: ubuntu\n  options: --privileged": ["8 error unsupported-option"],
    "container:\n  image: ubuntu\n  volumes: ['/data:/data']": ["8 error unsupported-option"],
    "container:\n  image: ubuntu\n  credentials: {username: a}": ["8 warning unused-credentials"],
    "container: ubuntu\nservices: {db: {image: postgres}}": ["7 error needs-docker"],
    "container: ubuntu\nsteps: [{uses: 'docker://alpine:3'}]": ["7 error needs-docker"],
}


@pytest.mark.parametrize(("body", "expected"), CASES.items())
def test_what_a_container_pool_would_fail(project, body, expected):
    pool = "  boxes: {github: *github, resources: {gpu: 1}, containerJobs: {images: [ubuntu]}}\n"
    project.values.write_text(project.values.read_text() + pool)
    assert [said.partition(":")[0] for said in project.said(f"runs-on: boxes\n{body}")] == expected
