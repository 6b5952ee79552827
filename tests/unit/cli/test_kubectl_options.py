"""The options that the commands share with kubectl."""

import pytest
from typer.testing import CliRunner

from warmforge.cli.main import app, with_leading_options_last


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-n ci --context=c status -w", "status -w -n ci --context=c"),
        ("-nci shell URL -- ls -n", "shell URL -nci -- ls -n"),
        ("--version", "--version"),
    ],
)
def test_kubectls_options_may_come_first(typed, meant):
    assert with_leading_options_last(typed.split()) == meant.split()


@pytest.mark.parametrize("content", [b"", b"- a\n", "clusters: []".encode("utf-16"), b"{", b"current-context: x"])
def test_a_bad_kubeconfig_gives_no_traceback(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    done = CliRunner().invoke(app, ["status", "--kubeconfig", str(tmp_path / "config")], catch_exceptions=False)
    assert (done.exit_code, "No usable kubeconfig" in done.stderr) == (1, True)
