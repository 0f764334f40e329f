"""The peers' cases and the zoo's models, beside PyTorch with the same copies and precision."""

import contextlib
import copy
import json
import os
import signal
import statistics
import traceback
from functools import partial

import gpuyard as gy
import numpy as np
import programs
import systems
import zoo
from rows import Row, compare, median_seconds, ms, require, require_on_gpu, target, timed

COMPILE_SECONDS = 110
MODEL_PACKAGES = ("torch", "torchvision", "timm", "transformers", "onnx", "onnxscript")


def start_pytorch(check):
    """Gives the module, and its device. PyTorch cannot use a stand-in GPU."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(check.work / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(check.work / "triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other cores have rows of their own.
    import torch

    require(torch.cuda.is_available() or not check.is_real, "this PyTorch cannot use CUDA")
    torch.backends.cudnn.benchmark = True
    return torch, "cuda" if check.is_real else "cpu"


def set_precision(torch, precision):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "fast"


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


def peer_case(make, precision, check, is_b=False):
    torch, device = start_pytorch(check)
    set_precision(torch, precision)
    case, ours = make(check.size), systems.Gpuyard()
    math = systems.functions(
        torch,
        add_n=lambda terms: torch.stack(terms).sum(0),
        reduce_sum=torch.sum,
        unstack=lambda x, count: x.unbind(),
        ramp=lambda length: torch.arange(length, dtype=torch.float32, device=device),
    )

    @torch.inference_mode()
    def in_pytorch():
        inputs = [torch.from_numpy(it).to(device) for it in case.inputs]
        return case.program(math, *inputs).cpu().numpy()

    # TF32 has ten bits.
    is_right = partial(case.is_right, tolerance=0.03) if precision == "fast" else case.is_right
    expected = in_pytorch()
    require(is_right(expected), "PyTorch's answer is wrong")
    ours.pool, ours.device = check.take_turn(), "/gpu:0"
    with ours.bind(case, precision=precision, trace=is_b) as run:
        first, answer = timed(run)
        if not is_right(answer):
            compare("the answer", answer, expected, 1e-6)
            require(False, "the answer is wrong")
        del answer
        own, other = (median_seconds(it, least=3) for it in (run, in_pytorch))
    figures = f"{ms(own)} (first {ms(first)}), eager {ms(other)}: {own / other:.2f}x"
    if is_b:
        busy = busy_share(ours.trace)
        figures += f" {target(own <= 1.1 * other, '1.1x')}"
        figures += f", busy {busy:.0%} {target(busy >= 0.9, '90%')}"
    return figures


class TookTooLong(BaseException):
    """It is no Exception, which PyTorch's compiler would catch."""


def compile_in_time(check, call):
    """Makes a compiled model's first calls. It gives the reason if they fail."""

    def give_up(*_):
        raise TookTooLong

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(int(COMPILE_SECONDS * check.slack))
    try:
        for _ in range(3):
            call()
    except (Exception, TookTooLong) as error:
        traceback.print_exc()
        return type(error).__name__
    finally:
        signal.alarm(0)


def model_case(name, precision, check):
    torch, device = start_pytorch(check)
    model, samples = zoo.build(name)
    arrays = [x.numpy() for x in samples]
    inputs = {f"x{i}": x for i, x in enumerate(arrays)}
    seconds, path = timed(lambda: zoo.export(name, model, samples, check.work / "zoo", device))
    print(f"exported in {seconds:.1f} s")
    model.to(device)

    @torch.inference_mode()
    def call(module, values=arrays):
        return module(*(torch.from_numpy(it).to(device) for it in values)).cpu().numpy()

    # The reference is PyTorch in strict float32. We may be a few times as far from it as PyTorch
    # itself is at the row's precision, since how far rounding errors grow depends on the model.
    set_precision(torch, "strict")
    wide = [it.astype(np.float32) if it.dtype == np.float16 else it for it in arrays]
    expected = call(copy.deepcopy(model).float() if name in zoo.LARGE else model, wide)
    set_precision(torch, precision)
    if name in zoo.LARGE and samples[0].ndim == 4:
        model.to(memory_format=torch.channels_last)  # PyTorch's advice for half precision.
    theirs = compare("PyTorch's y", call(model), expected, 0.2)
    tolerance = max(3 * theirs, 1e-2 if precision == "fast" or name in zoo.LARGE else 1e-3)
    rivals, trouble = {"eager": partial(call, model)}, None
    if check.compile_mode != "none":
        compiled = partial(call, torch.compile(model, mode=check.compile_mode))
        seconds, trouble = timed(lambda: compile_in_time(check, compiled))
        print(f"torch.compile took {seconds:.1f} s")
        if trouble is None:
            rivals["compiled"] = compiled

    pool = check.take_turn()
    times = {}
    for rival, run in rivals.items():
        run()
        times[rival] = median_seconds(run)
        print(f"{rival}: {ms(times[rival]) if check.is_real else 'ran'}", flush=True)
    graph = gy.model(path, run="split")
    try:
        load, step = timed(lambda: pool.prepare(graph, device="/gpu:0", precision=precision))
        first, result = timed(lambda: step(inputs))
        stem = check.details / f"{name}-{precision}"
        stem.with_suffix(".placement").write_text(str(result.log(detail=True)))
        require_on_gpu(result)
        compare("the first call's y", result["y"], expected, tolerance)
        own = median_seconds(lambda: step(inputs)["y"])
        traced = [step(inputs, trace=True) for _ in range(3)]
        stem.with_suffix(".trace.json").write_text(traced[-1].trace)
        error = compare("a later call's y", traced[-1]["y"], expected, tolerance)
    finally:
        with contextlib.suppress(gy.Error):
            pool.unload(graph)
    on_gpu = statistics.median(
        sum(it.measured_seconds for it in result.devices if "GPU" in it.device) for result in traced
    )
    figures = [f"{ms(own)} (GPU {ms(on_gpu)}, first {ms(load + first)})"]
    for rival, seconds in times.items():
        goal = 1 if rival == "eager" else 1.15
        missed = " MISSED" if own > goal * seconds else ""
        figures.append(f"{rival} {ms(seconds)}: {own / seconds:.2f}x{missed}")
    if trouble:
        figures.append(f"torch.compile gave {trouble}")
    return ", ".join([*figures, f"error {error:.0e}"])


def small_matpow(size):
    return programs.matpow(min(size, 2048))


ROWS = [
    Row(f"pytorch/{name}", partial(peer_case, make, precision, is_b=name == "B"), needs=("torch",))
    for name, make, precision in [
        ("tiny", lambda _: programs.tiny(), "strict"),
        ("matpow", small_matpow, "strict"),
        ("matpow-fast", small_matpow, "fast"),
        ("round-trip", lambda size: programs.round_trip(size // 25), "strict"),
        ("nodes", lambda size: programs.nodes(size // 100), "strict"),
        ("fused", lambda size: programs.fused((size << 24) // 10_000), "strict"),
        ("B", programs.matpow, "strict"),
    ]
]
ROWS += [
    Row(
        f"{group}/{name}",
        partial(model_case, name, precision),
        deadline=60,
        needs=MODEL_PACKAGES,
        by_default=precision == "strict",
    )
    for group, precision, names in [
        ("models", "strict", zoo.SMALL | zoo.LARGE),
        ("tf32", "fast", zoo.SMALL),
    ]
    for name in names
]
