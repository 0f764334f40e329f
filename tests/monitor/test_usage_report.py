"""Used hours, energy, ranges of dates and CSV."""

import contextlib
import csv
import sqlite3
from datetime import date, datetime, timezone

import pytest
from harness import eventually, run_node

HOUR = 3600


def store(rig, rows):
    """Each row is a UTC time and then the table's other columns."""
    rig.start(gpus=0)
    rig.stop()
    with contextlib.closing(sqlite3.connect(rig.folder / "state/state.db")) as database, database:
        for time, *rest in rows:
            hour = int(datetime.fromisoformat(time + "+00:00").timestamp()) // HOUR
            database.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (hour, *rest))
    return rig.start(gpus=0)


def test_leased_hours_are_used_idle_or_unmeasured(rig):
    rig.set(UTILIZATION="0:70", NVML_MISSING="2:utilization,3:power")
    pool = rig.start()
    watts = [gpu.power_watts for gpu in pool.devices("GPU")]
    with pool.lease(4) as lease:
        eventually(lambda: pool.usage() and pool.usage()[0].leased_gpu_hours > 4 / HOUR)
        eventually(lambda: lease.renew().idle_seconds == 0)
    eventually(lambda: not pool.leases())
    rig.stop()
    (usage,) = rig.start().usage()
    each = usage.leased_gpu_hours / 4
    # With no process on it, GPU 2 is known to be idle although its load is unknown.
    assert (usage.used_gpu_hours, usage.idle_gpu_hours) == pytest.approx((each, 3 * each))
    assert usage.unmeasured_gpu_hours == 0
    assert usage.energy_kwh == pytest.approx(sum(watts[:3]) * each / 1000)
    assert usage.unmetered_gpu_hours == pytest.approx(each)


def test_a_range_has_whole_local_days_and_every_client_gives_the_same_figures(rig):
    # Each has two leased hours, of which half an hour was used, and 0.25 kWh.
    figures = (0, 2 * HOUR, 0, HOUR / 2, 1.5 * HOUR, 2 * HOUR, 900_000)
    times = ["2025-02-28T22", "2025-02-28T23", "2025-03-02T22", "2025-03-02T23"]
    old = ("2025-03-01T12", "old", 0, HOUR, 0, 0, 0, 0, 0)
    pool = store(rig, [old, *((time + ":00", "ann", *figures) for time in times)])
    days = ("--from", "2025-03-01", "--to", "2025-03-02")
    ann, old = csv.DictReader(rig.cli("usage", *days, "--csv", TZ="CET-1").splitlines())
    assert [float(ann[it]) for it in ("leased_gpu_hours", "used_gpu_hours", "energy_kwh")] == [
        4,
        1,
        0.5,
    ]
    assert (old["used_gpu_hours"], old["energy_kwh"]) == ("", "")
    assert float(old["unmeasured_gpu_hours"]) == float(old["unmetered_gpu_hours"]) == 1
    assert rig.cli("usage", *days, TZ="CET-1").splitlines()[2].count("unknown") == 3

    wanted = [[4, 1, 0.5], [1, None, None]]
    listed = rig.json("usage", *days, TZ="CET-1")["usage"]
    assert [[it["gpu_hours"], it["used_gpu_hours"], it["energy_kwh"]] for it in listed] == wanted
    start, end = (datetime(2025, *it, 23, tzinfo=timezone.utc) for it in ((2, 28), (3, 2)))
    listed = pool.usage(start=start, end=end)
    assert [[it.leased_gpu_hours, it.used_gpu_hours, it.energy_kwh] for it in listed] == wanted
    assert pool.usage(start=date.min, end=date.max)[0].leased_gpu_hours == 8
    source = """
        const [address, start, end] = args;
        const pool = await gy.connect(address);
        for (const it of await pool.usage({ start: new Date(start), end: new Date(end) }))
          console.log(it.leasedGpuHours, it.usedGpuHours, it.energyKwh);
        await pool.close();
    """
    printed = run_node(source, rig.address, start.isoformat(), end.isoformat())
    assert printed == "4 1 0.5\n1 null null"
    rig.cli("usage", "--from", "2025-03-05", "--to", "2025-03-01", status=1)
    rig.cli("usage", "--from", "01/02/2025", status=2)


def test_names_stay_text_in_a_spreadsheet(rig):
    converted = ["=1+1", "+cmd", "-2", "@SUM(A1)", "007", "1e5", "mar1", "Sept-2", "TRUE", " =1"]
    plain = ["ann", "mark1", "may", "a,=b", 'a"b;=c', "(unknown)", "zoë"]
    store(rig, [("2025-03-01T12:00", it, HOUR, 0, 0, 0, 0, 0, 0) for it in converted + plain])
    rows = list(csv.reader(rig.cli("usage", "--csv").splitlines()))
    assert {row[0] for row in rows[1:]} == {*plain, *("'" + it for it in converted)}
    assert len({len(row) for row in rows}) == 1
