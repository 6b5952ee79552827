import shlex
import subprocess

import pytest

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import Cache
from warmforge.diagnosis.jobs import JobAddress, parse_job_url
from warmforge.errors import UserError
from warmforge.workstation.repro import script

RUN = "https://github.com/acme/app/actions/runs/12"


@pytest.mark.parametrize(
    ("url", "run", "attempt", "job"),
    [
        (RUN, 12, None, None),
        (f"{RUN}/", 12, None, None),
        (f"{RUN}/attempts/2", 12, 2, None),
        (f"{RUN}/job/34", 12, None, 34),
        (f" {RUN}/job/34?pr=7#step:3:10\r\n", 12, None, 34),
        ("www.GitHub.com/Acme/App/actions/runs/12/job/34/", 12, None, 34),
        ("https://github.com/acme/app/runs/34?check_suite_focus=true", None, None, 34),
        ("https://github.com/acme/app/pull/7/checks?check_run_id=34", None, None, 34),
    ],
)
def test_urls_as_a_browser_shows_them(url, run, attempt, job):
    assert parse_job_url(url) == JobAddress("acme/app", run, attempt, job)


@pytest.mark.parametrize("url", ["", "34", "https://github.com/acme/app", f"{RUN}/job/x", RUN + "9" * 5000])
def test_anything_else_shows_the_form(url):
    with pytest.raises(UserError, match="actions/runs/RUN/job/JOB"):
        parse_job_url(url)


def test_repro_keeps_a_jobs_text_as_text(tmp_path):
    hostile = 'a\'b "$(touch ran)"\ntouch ran'
    spec = JobSpec(pool="p", pod="p", repository="acme/app", job_name=hostile, sha="abc")
    env = [{"name": "FLAGS", "value": hostile}, {"name": "KEY", "valueFrom": {"secretKeyRef": {}}}]
    status = JobStatus(image="cuda@sha256:ab", env=env, resources={"gpu": 2, "memory": "1Ki"})
    printing = f"docker() {{ printf '%s\\0' \"$@\"; }}\n{script(spec, status, Cache(), [shlex.quote(hostile)])}"
    arguments = subprocess.run(["bash", "-c", printing], cwd=tmp_path, capture_output=True, text=True).stdout.split(
        "\0"
    )
    assert {f"--env=FLAGS={hostile}", "--env=KEY", "--gpus=2", "--shm-size=1024", "cuda@sha256:ab"} <= set(arguments)
    assert list(tmp_path.iterdir()) == []
