"""The peers' cases on GPU 0, beside PyTorch in this process with the same copies and precision.

beside_pytorch.py SIZE [TORCH_DEVICE]
"""

import functools
import json
import statistics
import sys
import time

import gpuyard as gy
import programs
import systems
import torch

TURNS = 3


def in_pytorch(case, device, precision):
    math = systems.functions(
        torch,
        add_n=lambda terms: torch.stack(terms).sum(0),
        reduce_sum=torch.sum,
        unstack=lambda x, count: x.unbind(),
        ramp=lambda length: torch.arange(length, dtype=torch.float32, device=device),
    )

    def run():
        torch.backends.cuda.matmul.allow_tf32 = precision == "fast"
        inputs = [torch.from_numpy(it).to(device) for it in case.inputs]
        return case.program(math, *inputs).cpu().numpy()

    return run


def busy_share(trace):
    """Of the time from the last upload's end to the last kernel's, how much the GPU computed."""
    events = json.loads(trace)["traceEvents"]
    names = {
        (it["name"], it["pid"], it.get("tid")): it["args"]["name"]
        for it in events
        if it["ph"] == "M"
    }
    lanes = {"upload": [], "compute": []}
    for event in (it for it in events if it["ph"] == "X"):
        lane = names["thread_name", event["pid"], event["tid"]]
        device = next(
            name for key, name in names.items() if key[:2] == ("process_name", event["pid"])
        )
        if "GPU" in device and lane in lanes:
            lanes[lane].append((event["ts"], event["ts"] + event["dur"]))
    start, end = (max(end for _, end in spans) for spans in lanes.values())
    return sum(max(0, to - max(since, start)) for since, to in lanes["compute"]) / (end - start)


def medians(runs, is_right):
    """The first turn only warms up."""
    seconds = [[] for _ in runs]
    for _ in range(TURNS + 1):
        for run, times in zip(runs, seconds, strict=True):
            start = time.perf_counter()
            answer = run()
            times.append(time.perf_counter() - start)
            if not is_right(answer):
                sys.exit("wrong answer")
    return [statistics.median(times[1:]) for times in seconds]


def main(size, device="cuda"):
    size, ours = int(size), systems.Gpuyard()
    cases = [
        ("tiny job", programs.tiny, "strict"),
        (f"matpow {min(size, 2048)}", lambda: programs.matpow(min(size, 2048)), "strict"),
        (f"matpow {min(size, 2048)}, fast", lambda: programs.matpow(min(size, 2048)), "fast"),
        (f"{size // 25} MB round trip", lambda: programs.round_trip(size // 25), "strict"),
        (f"{size} nodes", lambda: programs.nodes(size // 100), "strict"),
        ("fused chain", lambda: programs.fused((size << 24) // 10_000), "strict"),
        ("B", lambda: programs.matpow(size), "strict"),
    ]
    with gy.local() as ours.pool:
        ours.device = "/gpu:0"
        shown = device == "cuda" and not ours.pool.devices("GPU")[0].model.startswith("Stand-in")
        for title, make, precision in cases:
            case = make()
            # TF32 has ten bits.
            loose = functools.partial(case.is_right, tolerance=0.03)
            with ours.bind(case, precision=precision, trace=title == "B") as run:
                runs = (run, in_pytorch(case, device, precision))
                own, other = medians(runs, loose if precision == "fast" else case.is_right)
            figures = f"{own * 1e3:.3f} ms, PyTorch {other * 1e3:.3f} ms, {own / other:.2f}x"
            if title == "B":
                busy = busy_share(ours.trace)
                figures += f" (at most 1.1: {'met' if own <= 1.1 * other else 'MISSED'})"
                figures += f", busy {busy:.0%} (at least 90%: {'met' if busy >= 0.9 else 'MISSED'})"
            print(f"{title + ', beside PyTorch':40} ok     {figures if shown else ''}".rstrip())


if __name__ == "__main__":
    main(*sys.argv[1:])
