import shlex
import subprocess

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import Cache
from warmforge.workstation.repro import script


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
