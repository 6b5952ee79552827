from pathlib import Path

import pytest
from pydantic import ValidationError

from tests.unit.operator.builders import API, GIB, NOW, spec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import amount, parse_time, precise_timestamp, seconds, timestamp


@pytest.mark.parametrize(
    ("url", "api_url", "path"),
    [
        ("https://github.com/acme", API, "/orgs/acme"),
        ("HTTPS://www.GitHub.com/Acme/", API, "/orgs/acme"),
        ("https://github.com/orgs/acme", API, "/orgs/acme"),
        ("https://github.com/acme/App.git", API, "/repos/acme/app"),
        ("https://github.com/acme/.github", API, "/repos/acme/.github"),
        ("https://corp.ghe.com/acme", "https://api.corp.ghe.com", "/orgs/acme"),
        ("https://ghes.example.com/acme/app", "https://ghes.example.com/api/v3", "/repos/acme/app"),
        ("http://ghes.example.com:8080/acme", "http://ghes.example.com:8080/api/v3", "/orgs/acme"),
    ],
)
def test_urls_as_people_paste_them(url, api_url, path):
    target = spec(github={"url": url}).github.target
    assert (target.api_url, target.path) == (api_url, path)


def test_an_explicit_api_url_wins():
    assert spec(github={"apiUrl": "http://proxy.example/v3/"}).github.target.api_url == "http://proxy.example/v3"


@pytest.mark.parametrize(
    "fields",
    [
        {"github": {"url": "github.com/acme"}},
        {"github": {"url": "https://github.com"}},
        {"github": {"url": "git@github.com:acme/app.git"}},
        {"github": {"url": "https://github.com/acme/app/tree/main"}},
        {"github": {"url": "https://github.com/acme/.."}},
        {"github": {"pollInterval": "10"}},
        {"resources": {"memory": "32 GB"}},
        {"resources": {"memory": "32m"}},
        {"resources": {"cpu": "two"}},
        {"resources": {"cpu": 0}},
        {"resources": {"cpu": True}},
        {"resources": {"cpu": "1.2.3"}},
        {"resources": {"gpu": -1}},
        {"maxRunners": -1},
        {"labels": ["gpu, large"]},
    ],
    ids=str,
)
def test_refused_specs(fields):
    with pytest.raises(ValidationError):
        spec(**fields)


@pytest.mark.parametrize(("cpu", "cores"), [(30, 30), (0.5, 0.5), ("500m", 0.5), ("1.5", 1.5), (".5", 0.5), (None, 0)])
def test_cpu(cpu, cores):
    assert amount(spec(resources={"cpu": cpu}).resources.cpu) == cores


@pytest.mark.parametrize(
    ("size", "count"), [("110Gi", 110 * GIB), ("1.5Ti", 1536 * GIB), ("2G", 2e9), ("1k", 1000), ("1e3", 1000)]
)
def test_sizes(size, count):
    assert amount(size) == count


@pytest.mark.parametrize(("duration", "count"), [("10s", 10), ("5m", 300), ("1h30m5s", 5405)])
def test_durations(duration, count):
    assert seconds(duration) == count


def test_times_survive_being_written_and_bad_ones_get_the_default():
    assert parse_time(timestamp(NOW + 0.25)) == NOW
    assert parse_time(precise_timestamp(NOW + 0.25)) == NOW + 0.25
    assert parse_time("yesterday", 7) == parse_time(None, 7) == 7


def test_a_message_is_cut_to_fit_an_event_between_characters():
    assert Cause(Reason.POD_FAILED, "€" * 2000).message == "€" * 333


def test_the_source_folder_does_not_shadow_pythons_operator_module():
    source = Path(__file__).parents[3] / "operator"
    assert (source / "warmforge").is_dir()
    assert not (source / "__init__.py").exists()
