"""The chart's alerts under promtool, and the objects that carry them and the dashboard."""

import json
import re

import pytest
import yaml

from tests.support.chart import rendered
from tests.support.monitoring import ALERTS, DASHBOARD, chart_rules, promtool

POOL = {"namespace": "ci", "pool": "gpu"}
HIT, MISS = 'cache_lookups_total{result="hit"}', 'cache_lookups_total{result="miss"}'
# A sample every 5 minutes: a day of 90% hits, then 8 hours of what follows.
GOOD_DAY = {HIT: "0+90x288 25920", MISS: "0+10x288 2880"}


def after_a_good_day(hits, misses):
    return {HIT: f"{GOOD_DAY[HIT]}+{hits}x96", MISS: f"{GOOD_DAY[MISS]}+{misses}x96"}


# The alert, its series, when to look, and its labels then; None if it must be quiet.
CASES = [
    ("OperatorDown", {"operator_info{}": "1 1 stale"}, "25m", {"namespace": "ci"}),
    ("OperatorDown", {"operator_info{}": "1 1 stale 1 1 1"}, "25m", None),
    ("PoolNotReady", {'pool_ready{reason="SecretMissing"}': "0x5"}, "20m", POOL),
    (
        "PoolNotReady",
        {'pool_ready{reason="PodFailed"}': "0 0 stale", 'pool_ready{reason="RateLimited"}': "_ _ 0 0 0"},
        "20m",
        POOL,
    ),
    ("PoolNotReady", {'pool_ready{reason="Draining"}': "0x5"}, "20m", None),
    ("PoolNotReady", {'pool_ready{reason="Ready"}': "1x5"}, "20m", None),
    ("JobWaitsLong", {"oldest_wait_seconds{}": "0+300x15"}, "70m", POOL),
    ("JobWaitsLong", {"oldest_wait_seconds{}": "1200x15"}, "70m", None),
    ("BudgetNearlySpent", {'budget_used_ratio{limit="cost"}': "0.95"}, "1m", POOL | {"limit": "cost"}),
    ("BudgetNearlySpent", {'budget_used_ratio{limit="cost"}': "0.8"}, "1m", None),
    ("GitHubQuotaLow", {"github_quota_left_ratio{}": "0.5 0.1 1 1"}, "15m", POOL),
    ("GitHubQuotaLow", {"github_quota_left_ratio{}": "0.9 0.5 1 1"}, "15m", None),
    ("HitRateCollapsed", after_a_good_day(5, 95), "31h", POOL),
    ("HitRateCollapsed", after_a_good_day(70, 30), "31h", None),
    ("HitRateCollapsed", after_a_good_day(0, 2), "31h", None),  # too few lookups to tell
    ("HitRateCollapsed", {HIT: "0+30x288 8640+0x96", MISS: "0+70x385"}, "31h", None),  # it never was good
    ("CacheDropsWrites", {'shared_cache_writes_total{result="dropped"}': "0 0 1x5"}, "20m", {"namespace": "ci"}),
    ("CacheDropsWrites", {'shared_cache_writes_total{result="dropped"}': "0 1x15"}, "60m", None),
    ("CacheDropsWrites", {'shared_cache_writes_total{result="delayed"}': "0+9x6"}, "20m", None),
    ("CacheBucketBehind", {"shared_cache_unsent_writes{}": "500x8"}, "35m", {"namespace": "ci"}),
    ("CacheBucketBehind", {"shared_cache_unsent_writes{}": "500 0 500 0 500 0 500 0"}, "35m", None),
]


def written(name, labels):
    return name + "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def unit_test(alert, series, at, labels, narrowed):
    if labels and alert == "OperatorDown" and not narrowed:
        labels = {}
    inputs = [
        {"series": f"warmforge_{name}".replace("{", '{namespace="ci", pool="gpu", '), "values": values}
        for name, values in series.items()
    ]
    if narrowed:  # a healthy operator with a sick pool, elsewhere
        inputs += [
            {"series": 'warmforge_operator_info{namespace="other"}', "values": "1x400"},
            {"series": 'warmforge_pool_ready{namespace="other", pool="gpu"}', "values": "0x400"},
        ]
    firing = (
        f'count without (alertname, alertstate, severity) (ALERTS{{alertname="Warmforge{alert}", alertstate="firing"}})'
    )
    expected = [] if labels is None else [{"labels": written("", labels), "value": 1}]
    check = {"expr": firing, "eval_time": at, "exp_samples": expected}
    return {"interval": "5m", "input_series": inputs, "promql_expr_test": [check]}


@pytest.mark.parametrize("narrowed", [False, True], ids=["file", "chart"])
def test_each_alert_fires_and_only_when_it_should(narrowed, tmp_path):
    rules = chart_rules("ci") if narrowed else yaml.safe_load(ALERTS.read_text())
    (group,) = rules["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {f"Warmforge{case[0]}" for case in CASES if case[3]}
    assert all(re.search("Run `warmforge ", rule["annotations"]["description"]) for rule in group["rules"])
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = [unit_test(*case, narrowed) for case in CASES]
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": "5m", "tests": tests}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(suite))
    promtool("check", "rules", tmp_path / "rules.yaml")
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_both_are_off_by_default_and_take_the_labels_that_select_them():
    assert [key for key in rendered() if key[0] == "PrometheusRule" or "dashboard" in key[1]] == []
    settings = {"enabled": True, "labels": {"release": "prometheus"}}
    found = rendered({"metrics": {"dashboard": {"enabled": True}, "prometheusRule": settings}})
    assert found["PrometheusRule", "warmforge"]["metadata"]["labels"]["release"] == "prometheus"
    dashboard = found["ConfigMap", "warmforge-dashboard"]
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(dashboard["data"]["warmforge.json"]) == json.loads(DASHBOARD.read_text())

    elsewhere = {"enabled": True, "namespace": "monitoring", "labels": {"grafana_dashboard": 2}}
    found = rendered({"metrics": {"dashboard": elsewhere}}, "--namespace", "ci")
    metadata = found["ConfigMap", "warmforge.ci-dashboard"]["metadata"]
    assert (metadata["namespace"], metadata["labels"]["grafana_dashboard"]) == ("monitoring", "2")
