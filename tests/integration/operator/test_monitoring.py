"""One job from queue to record, as a real Prometheus and `warmforge report` see it."""

import json
import re
import time

import pytest
import yaml

from tests.support.cli import warmforge
from tests.support.monitoring import ALERTS, chart_rules, dashboard_queries, prometheus, promtool
from tests.support.ports import free_port
from tests.support.shared_cache import Server, entry
from tests.support.workflows import workflow
from warmforge.api.usage import month_of, next_month

APP = "acme/app"
POOL = {
    "resources": {"gpu": 2},
    "placements": [{"name": "l4", "pricePerHour": 36}],
    "budget": {"gpuHoursPerMonth": 1.5, "costPerMonth": 1000},
}


@pytest.fixture
def cache(tmp_path):
    server = Server(tmp_path / "cache").start()
    try:
        yield server.ready()
    finally:
        server.kill()


def test_prometheus_follows_a_job_and_answers_every_query(rig, namespace, github, clock, cache, tmp_path):
    clock.elapse(next_month(clock()) - clock())
    port, began = free_port(), time.time()
    rig.stop()
    rig.start(metrics_port=port)
    narrowed = tmp_path / "narrowed.yaml"
    narrowed.write_text(yaml.safe_dump(chart_rules(namespace.name)))
    with prometheus(tmp_path, [port, cache.port], {"namespace": namespace.name}, [ALERTS, narrowed]) as server:
        cache.put(entry(1), cache.token("--write"), b"object")
        server.await_value('warmforge_shared_cache_writes_total{result="stored"}', 1)
        rig.add_node(gpus=2)
        rig.add_pool(**POOL)
        (job,) = github.start_run(APP, workflow()).jobs
        pod = rig.next_pod()
        pod.await_node()
        server.await_value('warmforge_wait_reason{reason="RunnersStarting"} and on (pool) warmforge_queued_jobs > 0', 1)
        clock.elapse(90)
        server.await_value("warmforge_oldest_wait_seconds >= bool 90", 1)
        pod.register()
        pod.start_job()
        server.await_value('warmforge_runners{state="busy"}', 1)
        rig.elapse(2700)
        pod.finish(tools={"sccache": {"hits": 90, "misses": 10}, APP: {"hits": 1}})
        record = namespace.await_record(pod.name)["status"]
        server.await_value('warmforge_jobs_total{result="Succeeded"}', 1)
        server.await_value("sum(warmforge_runners) + sum(warmforge_queued_jobs)", 0)
        server.await_value('count(ALERTS{alertname="WarmforgeBudgetNearlySpent", alertstate="firing"})', 1)

        seconds, values = record["durationSeconds"], server.latest_scrape()
        assert values("warmforge_job_duration_seconds_sum") == [seconds]
        assert values("warmforge_job_queue_seconds_sum >= bool 89") == [1]
        assert sorted(values("warmforge_cache_lookups_total > 0")) == [10, 90]
        assert values('warmforge_month_gpu_seconds{state="busy"}') == [pytest.approx(2 * seconds, abs=4)]
        assert values('warmforge_month_gpu_seconds{state="idle"} >= bool 180') == [1]

        for query in dashboard_queries() + dashboard_queries(namespace=namespace.name, pool="gpu-large"):
            assert server.history(query, began, time.time()), f"no data: {query}"
        rules = [rule for group in server.get("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}
        for rule in rules:
            assert bool(values(rule["query"])) == (rule["name"] == "WarmforgeBudgetNearlySpent"), rule["query"]

        series = server.get("series", **{"match[]": '{__name__=~"warmforge_.*"}'})
        used = set(re.findall(r"warmforge_\w+", " ".join(rule["query"] for rule in rules)))
        assert used <= {each["__name__"] for each in series}
        for name in ("acme", job.name, str(job.id), pod.name):
            assert [each for each in series if name in str(each | {"instance": "", "namespace": ""})] == []
        served = namespace.http.get(f"http://127.0.0.1:{port}/metrics", headers={"Authorization": None})
        promtool("check", "metrics", input=served.text)
        promtool("check", "metrics", input=cache.get("/metrics").decode())

        rig.stop()
        server.await_value(f'ALERTS{{alertname="WarmforgeOperatorDown", namespace="{namespace.name}"}}', 1)

    month, page = month_of(clock()), tmp_path / "report.html"
    done = warmforge(namespace, "report", "--month", month, "-o", "json", "--html", page)
    busy, idle = json.loads(done.stdout)["usage"]
    assert (busy["repository"], busy["jobs"], idle["repository"], idle["pool"]) == (APP, 1, None, "gpu-large")
    assert (busy["cost"], busy["gpuHours"]) == pytest.approx((seconds / 100, seconds / 1800), abs=0.03)
    assert "latest 90%" in page.read_text()

    namespace.delete("runnerjobs", pod.name)
    table = [line.split() for line in warmforge(namespace, "report", "--month", month).stdout.splitlines()]
    assert [row[0] for row in table[:4]] == ["REPOSITORY", APP, "(starting", "Total"]
    assert float(table[3][-1]) == pytest.approx(busy["cost"] + idle["cost"], abs=0.01)
    assert f"There are totals for {month}." in warmforge(namespace, "report").stdout
    unwritable = warmforge(namespace, "report", "--html", tmp_path / "missing/report.html")
    assert (unwritable.exit_code, "Cannot write" in unwritable.stderr) == (1, True)


def test_a_report_on_the_wrong_namespace_says_so(namespace):
    done = warmforge(namespace, "report")
    assert (done.exit_code, "Pass the operator's namespace" in done.stderr) == (1, True)
