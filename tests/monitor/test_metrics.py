"""The metrics, and the files in deploy/prometheus/, as Prometheus's own programs judge them."""

import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import gpuyard as gy
import psutil
import pytest
from harness import ROOT, Server, eventually
from inference_api import TINY

DEPLOY = ROOT / "deploy/prometheus"
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=ROOT / ".tools")
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="scripts/fetch-promtool found no promtool")
HTTP = ("--http", "127.0.0.1:0")


def promtool(*words, **options):
    done = subprocess.run([PROMTOOL, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def values(text, name, **labels):
    lines = re.findall(rf"^gpuyard_{name}(\{{.*\}})? (\S+)$", text, re.M)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    return sorted(float(value) for has, value in lines if all(it in has for it in wanted))


@pytest.fixture
def used(rig):
    """A machine on which a little of everything has happened."""
    rig.set(NVML_RESULT="2:15", NVML_MISSING="1:utilization", UTILIZATION="0:50", OUTSIDE_MIB="0:1")
    pool = rig.start(*HTTP)
    pool.run({"out": gy.constant(1.0)})
    with pytest.raises(gy.Error), gy.device("/gpu:7"):
        pool.run({"out": gy.random_uniform([2], name="private")})
    rig.stack.enter_context(pool.lease(purpose="private"))
    return rig


@pytest.fixture
def sharing(used):
    """Adds a shared model to that machine."""
    used.pool.publish(TINY, "tiny", shared=True, device="cpu")


def test_metrics_count_what_happened_and_leave_out_what_is_unknown(used):
    psutil.Process(used.pool.devices("CPU")[0].worker_pid).kill()
    eventually(lambda: values(used.scrape(), "worker_faults_total", device="/device:CPU:0") == [1])
    text = used.scrape()
    assert values(text, "gpu_utilization_ratio") == [0, 0.5]
    assert values(text, "gpu_readable") == [0, 1, 1, 1]
    assert values(text, "device_memory_bytes", use="outside") == [0, 0, 1 << 20]
    for gpu, state in enumerate(["occupied", "idle", "faulty", "leased"]):
        assert values(text, "device_state", device=f"/device:GPU:{gpu}", state=state) == [1]
    assert sum(values(text, "device_state")) == 5
    assert values(text, "jobs_ended_total") == [0, 1, 1]
    assert values(text, "job_failures_total") == values(text, "job_duration_seconds_count") == [1]
    assert values(text, "leases", state="held") == values(text, "lease_wait_seconds_count") == [1]
    assert values(text, "findings", code="gpu_faulty", severity="error") == [1]
    assert "private" not in text


@pytest.mark.filterwarnings("ignore")
def test_metrics_show_queues_and_fallbacks(rig):
    pool = rig.start(*HTTP, "--emulate-gpus", 1, gpus=0)
    with gy.device("/gpu:0"):
        pinned = {"out": gy.random_uniform([2])}
    with pool.lease():
        future = pool.run_future(pinned)
        eventually(lambda: values(rig.scrape(), "jobs", state="waiting") == [1])
        with pytest.raises(gy.Error):
            pool.lease(wait=0.05)
        text = rig.scrape()
    future.result()
    assert values(text, "job_longest_wait_seconds")[0] >= 0.05
    assert values(text, "leases_abandoned_total") == values(text, "leases_granted_total") == [1]
    assert values(rig.scrape(), "job_wait_seconds_sum")[0] >= 0.05

    matrix = gy.random_uniform([1500, 1500])
    rig.stop()
    rig.start(*HTTP, gpus=0).run({"sum": gy.reduce_sum(matrix @ matrix)})
    assert values(rig.scrape(), "cpu_fallbacks_total") == [1]


def test_an_address_for_metrics_is_checked_like_any_other():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, message in [
            ("0.0.0.0:0", "--insecure-metrics"),
            ("unix:metrics", "host:port"),
            ("9400", "host:port"),
            (f"127.0.0.1:{taken.getsockname()[1]}", "in use"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                Server("--http", address)


@pytest.mark.usefixtures("sharing")
def test_the_rules_dashboard_and_manual_agree_with_the_server(used):
    served = set(re.findall(r"^# TYPE (gpuyard_\w+)", used.scrape(), re.M))
    for path in (DEPLOY / "alerts.yml", DEPLOY / "dashboard.json"):
        assert (
            set(re.findall(r"(gpuyard_\w+?)(?:_bucket|_sum|_count)?\b", path.read_text())) <= served
        )
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in served if f"`{name.removeprefix('gpuyard_')}`" not in manual] == []


@needs_promtool
@pytest.mark.usefixtures("sharing")
def test_promtool_accepts_the_metrics(used):
    promtool("check", "metrics", input=used.scrape())


@needs_promtool
@pytest.mark.release_only
def test_promtool_accepts_the_rules_and_they_fire():
    promtool("check", "config", DEPLOY / "prometheus.yml")
    promtool("check", "rules", DEPLOY / "alerts.yml")
    promtool("test", "rules", ROOT / "tests/monitor/alert_cases.yml")


@pytest.mark.release_only
@pytest.mark.usefixtures("sharing")
def test_prometheus_scrapes_the_server_and_answers_the_dashboard(used):
    config = (DEPLOY / "prometheus.yml").read_text().replace("15s", "200ms")
    target = urllib.parse.urlsplit(used.metrics_url).netloc
    (used.folder / "prometheus.yml").write_text(config.replace("127.0.0.1:7462", target))
    shutil.copy(DEPLOY / "alerts.yml", used.folder)
    words = ("prometheus", "--web.listen-address=127.0.0.1:0", "--log.level=error")
    prometheus = psutil.Process(used.spawn(*words, cwd=used.folder).pid)

    def ports():
        return [it.laddr.port for it in prometheus.net_connections() if it.status == "LISTEN"]

    eventually(ports)
    url = f"http://127.0.0.1:{ports()[0]}/api/v1/query?"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query):
        try:
            with opener.open(url + urllib.parse.urlencode({"query": query}), timeout=60) as answer:
                return json.load(answer)["data"]["result"]
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 503:  # It is still starting.
                    pytest.fail(f"{query}: {error.read()}")
            return []

    eventually(lambda: ask('ALERTS{alertname="GpuyardGpuFaulty", device="/device:GPU:2"}'))
    assert ask('gpuyard_gpu_utilization_ratio{device="/device:GPU:0"}')[0]["value"][1] == "0.5"
    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
            eventually(lambda query=query: ask(query))
