"""A real Prometheus, and the chart's dashboard and alerts."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import requests

from sandbox import debian, tools
from sandbox.commands import wait_for
from tests.support.chart import CHART, rendered
from tests.support.ports import free_port

ALERTS, DASHBOARD = CHART / "files/alerts.yaml", CHART / "files/dashboard.json"


def _environment():
    return debian.environment(tools.debian_root("prometheus"))


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], input=input, env=_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def chart_rules(namespace):
    found = rendered({"metrics": {"prometheusRule": {"enabled": True}}}, "--namespace", namespace)
    return found["PrometheusRule", "warmforge"]["spec"]


def dashboard_queries(**variables):
    """With the variables filled in, as Grafana does. One that is not given is set to All."""
    dashboard = json.loads(DASHBOARD.read_text())
    values = {each["name"]: each.get("allValue") for each in dashboard["templating"]["list"]} | variables
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for each in dashboard["templating"]["list"]:
        if each["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", each["query"]).groups()
            queries.append(f"count by ({label}) ({selector}) unless on ({label}) vector(0)")  # no empty value
    return [re.sub(r"\$(\w+)", lambda name: values[name[1]], query) for query in queries]


class Prometheus:
    def __init__(self, port):
        self._url, self._http = f"http://127.0.0.1:{port}", requests.Session()
        self._http.trust_env = False

    def ready(self):
        with suppress(requests.ConnectionError):
            return self._http.get(f"{self._url}/-/ready").ok

    def get(self, route, **parameters):
        answer = self._http.get(f"{self._url}/api/v1/{route}", params=parameters).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def values(self, query, at=None):
        return [float(series["value"][1]) for series in self.get("query", query=query, time=at)["result"]]

    def latest_scrape(self):
        """`values` as of one that worked. On a busy machine the next may time out, which blanks every series."""
        (at,) = wait_for("a scrape", lambda: self.values("timestamp(warmforge_operator_info)"), timeout=60)
        return partial(self.values, at=at + 0.001)

    def await_value(self, query, value):
        wait_for(f"{query} to be {value}", lambda: self.values(query) == [value], timeout=60, interval=0.1)

    def history(self, query, start, end):
        found = self.get("query_range", query=query, start=start, end=end, step=0.1)["result"]
        return [float(value) for series in found for _, value in series["values"] if value != "NaN"]


@contextmanager
def prometheus(folder, scraped_ports, labels, rule_files):
    target = {"targets": [f"127.0.0.1:{port}" for port in scraped_ports], "labels": labels}
    config = {
        "global": {"evaluation_interval": "500ms"},
        "rule_files": list(map(str, rule_files)),
        "scrape_configs": [{"job_name": "warmforge", "scrape_interval": "500ms", "static_configs": [target]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    command = ["prometheus", f"--web.listen-address=127.0.0.1:{port}", "--log.level=warn"]
    command += [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with subprocess.Popen(command, env=_environment()) as process:
        try:
            server = Prometheus(port)
            wait_for("Prometheus to start", server.ready, timeout=60)
            yield server
        finally:
            process.kill()
