import shlex
import time

import pytest
from typer.testing import CliRunner

from warmforge.cli.main import app
from warmforge.protocol import grants


def run(directory, line):
    name, *arguments = shlex.split(line)
    return CliRunner().invoke(app, ["cache", name, f"--dir={directory}", *arguments])


@pytest.mark.parametrize(
    ("flags", "read", "write"),
    [("", ("trusted",), None), ("--write", ("trusted",), "trusted"), ("--pull-request 7", ("pr-7", "trusted"), "pr-7")],
)
def test_a_token_is_signed_with_a_private_key_made_on_first_use(tmp_path, flags, read, write):
    before = time.time()
    token = run(tmp_path / "new", f"token --repository Acme/App --expires 1h {flags}").stdout.strip()
    key = tmp_path / "new/key"
    claims = grants.verify(key.read_bytes().strip(), token)
    assert (claims.access.repository, claims.access.read, claims.access.write) == ("acme/app", read, write)
    assert before + 3599 <= claims.expires_at <= time.time() + 3600
    assert key.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("token --repository app", "Write OWNER/REPO"),
        ("token --repository acme/..", "Write OWNER/REPO"),
        ("token --repository a/b --write --pull-request 7", "not both"),
        ("token --repository a/b --expires 0s", "longer than zero"),
        ("token --repository a/b --key-file /dev/null", "openssl rand"),
        ("token --repository a/b --key-file missing", "Check --key-file"),
        ("serve --max-size 5GB", "such as 500Gi"),
        ("serve --public-port 8091", "would serve nothing"),
        ("serve --tls-port 9 --metrics-port 9", "other than --tls-port"),
        ("serve --public a/b --public-port 8090", "a port of its own"),
        ("serve --host nowhere", "not an IP address"),
        ("stats", "There is no cache in"),
        ("purge --repository a/b --scope main", "not a scope"),
        ("purge --repository a/b --scope ''", "not a scope"),
    ],
)
def test_bad_input_gets_advice(tmp_path, line, advice):
    result = run(tmp_path, line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert advice in result.stderr
