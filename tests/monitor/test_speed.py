"""The readings that say why a GPU is slow, wherever they are shown."""

import json
import re

import gpuyard as gy
import numpy as np
from harness import eventually, run_node

# NVML's bits for the reasons of its clocks.
POWER_CAP, HARDWARE, HARDWARE_THERMAL = 0x4, 0x8, 0x40


def test_clocks_throttling_energy_and_the_link_reach_every_listing(rig):
    rig.set(
        UTILIZATION="0:99",
        CLOCK_MHZ="0:1200",
        CLOCK_EVENTS=f"0:{POWER_CAP | HARDWARE | HARDWARE_THERMAL}",
        PCIE_RX_KIB=f"0:{20 << 20}",
        PCIE_TX_KIB="0:3",
        PCIE_LANES=4,
        NVML_MISSING="2:clocks,2:energy,2:pcie",
    )
    pool = rig.start("--http", "127.0.0.1:0", gpus=3)
    expected = {
        "clock_mhz": [1200, 345, None],
        "max_clock_mhz": [1980, 1995, None],
        "memory_clock_mhz": [2619, 2619, None],
        "max_memory_clock_mhz": [2619, 2619, None],
        "throttle_causes": [["power_cap", "temperature"], [], None],
        "energy_joules": [9e6, 9e6 + 0.001, None],
        "pcie_rx_bytes_per_second": [20 << 30, 0, None],
        "pcie_tx_bytes_per_second": [3 << 10, 0, None],
        "pcie_generation": [5, 5, None],
        "pcie_lanes": [4, 4, None],
        "max_pcie_lanes": [16, 16, None],
    }
    python = json.loads(json.dumps([vars(it) for it in pool.devices("GPU")]))
    cli = rig.json("devices", "--type", "GPU")["devices"]
    script = """
        const pool = await gy.connect(args[0]);
        console.log(JSON.stringify(await pool.listDevices("GPU")));
        await pool.close();"""
    node = json.loads(run_node(script, rig.address))
    for name, values in expected.items():
        camel = re.sub("_(.)", lambda it: it[1].upper(), name)
        assert [it[name] for it in python] == [it[name] for it in cli] == values
        assert [it[camel] for it in node] == values

    row = (
        r"1200 / 1980 MHz +2619 / 2619 MHz +power_cap, temperature +2.50 kWh +gen 5 x4 +20.0 GiB/s"
    )
    assert re.search(rf"^/device:GPU:0 +{row}", rig.cli("devices"), re.M)
    assert rig.cli("top").count("throttled") == 1
    assert "throttled to 1200 MHz by power_cap, temperature" in rig.cli("top")
    findings = pool.diagnose()
    assert [(it.code, it.severity, it.device) for it in findings] == [
        ("gpu_throttled", "warning", "/device:GPU:0"),
        ("gpu_throttled", "note", "/device:GPU:0"),
        ("narrow_link", "note", "/device:GPU:0"),
    ]
    assert "1200 of 1980 MHz, as it is too hot" in findings[0].message

    metrics = rig.scrape()
    for name, label, values in [
        ("clock_hertz", 'clock="compute"', [345e6, 1200e6]),
        ("throttled", 'cause="temperature"', [0, 1]),
        ("energy_joules_total", "", [9e6, 9e6 + 0.001]),
        ("pcie_bytes_per_second", 'direction="rx"', [0, 20 << 30]),
    ]:
        found = re.findall(rf"^gpuyard_gpu_{name}{{.*{label}.*}} (\S+)$", metrics, re.M)
        assert sorted(map(float, found)) == values

    rig.set(CLOCK_EVENTS=0)
    rig.await_gpus(lambda a, b, c: a.throttle_causes == ())


def test_doctor_names_a_fast_path_that_failed_its_check(rig):
    pool = rig.start(gpus=1, STANDIN_CUDNN="wrong")
    with gy.device("/gpu:0"):
        y = gy.conv(gy.input("x", "float16"), gy.input("w", "float16"))
    inputs = {"x": np.ones((1, 16, 8, 8), np.float16), "w": np.ones((16, 16, 3, 3), np.float16)}
    assert (pool.run({"y": y}, inputs)["y"] == 16 * 3 * 3).all()
    eventually(pool.diagnose)
    (finding,) = pool.diagnose()
    assert (finding.code, finding.severity) == ("fast_path_off", "warning")
    assert "float16 convolutions by cuDNN" in finding.message
    assert f"delete {rig.folder}/state/kernels/verdicts" in finding.fix
