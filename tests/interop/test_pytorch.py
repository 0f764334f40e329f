"""PyTorch modules in `predict`, judged by PyTorch itself."""

import collections
import dataclasses
import gc
import os
import subprocess
import sys
import weakref

import gpuyard as gy
import numpy as np
import pytest
import torch
from gpuyard.torch import _exports
from harness import ROOT, Server, python_blocks
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def exports(monkeypatch):
    """Gets each file that an exporter writes."""
    written = []

    def counted(exporter):
        def export(*arguments):
            result = exporter(*arguments)
            written.extend([result] if result else [])
            return result

        return export

    for name in ("with_torch_export", "with_tracer"):
        monkeypatch.setattr(_exports, name, counted(getattr(_exports, name)))
    return written


class Function(nn.Module):
    """A linear layer, and then a function."""

    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 3), function

    def forward(self, x):
        return self.function(self.linear(x))


def assert_close(actual, expected, tolerance=1e-5):
    assert isinstance(actual, np.ndarray)
    assert actual.shape == expected.shape
    assert f"torch.{actual.dtype}" == str(expected.dtype)
    np.testing.assert_allclose(
        actual.astype(float), expected.detach().double(), rtol=tolerance, atol=tolerance
    )


def test_one_export_serves_every_size_in_evaluation_mode(pool, exports):
    net = nn.Sequential(nn.Conv1d(1, 4, 3), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU(inplace=True))
    net(torch.randn(8, 1, 9))
    net[0].eval()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    inputs = [torch.randn(shape) for shape in [(1, 1, 9), (70, 1, 9), (2, 1, 30), (5, 1, 3)]]
    results = [pool.predict(net, x, device="/gpu:1") for x in inputs]
    results[0] = pool.predict(gy.torch.model(net, run="split"), inputs[0].numpy())
    (export,) = exports
    assert export.sizes.symbols, "torch.export wrote it, not the older exporter"
    assert [layer.training for layer in net] == [False, True, True, True]
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    for x, result in zip(inputs, results, strict=True):
        assert_close(result, net.eval()(x))


def test_a_changed_module_is_exported_again_and_a_dropped_one_is_freed(pool):
    class Scaled(nn.Linear):
        scale = 1

        def forward(self, x):
            return super().forward(x) * self.scale

    net, x = Scaled(64, 64), torch.randn(2, 64)
    model = gy.torch.model(net)
    pool.predict(model, x)
    net.weight.data[[3, 5]] = net.weight.data[[5, 3]]  # PyTorch's version counter misses this.
    assert_close(pool.predict(model, x), net(x))
    net.scale = 2
    assert_close(pool.predict(model, x), net(x))
    steering = torch.zeros(64)
    net.register_forward_hook(lambda _, __, y: y + steering)
    pool.predict(model, x)
    steering += 0.01  # The module holds no reference to it.
    assert_close(pool.predict(model, x), net(x))
    with pytest.raises(gy.InvalidArgumentError, match="fails in PyTorch on these inputs"):
        pool.predict(model, x[:, :5])
    alive, key = weakref.ref(net), id(net)
    del net, model
    gc.collect()
    assert alive() is None
    assert key not in _exports._caches


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda y: y * 2 if y.shape[1] > 6 else y - 1, [(2, 4), (2, 9), (2, 6), (2, 1)]),
        (lambda y: y + 1 if len(y) == 1 else y, [(1, 2), (4, 2), (1, 5)]),
        (lambda y: sum(y[:, i] * i for i in range(y.shape[1])), [(2, 2), (2, 3)]),
    ],
    ids=["branch", "one sample", "loop"],
)
def test_python_that_reads_sizes_is_not_frozen(pool, function, shapes):
    net = Function(function)
    for shape in shapes:
        x = torch.randn(*shape, 4)
        assert_close(pool.predict(net, x), net(x))


def test_len_leaves_the_batch_size_free_and_a_loader_may_fork(pool, exports):
    net, x = Function(lambda y: y.view(len(y), -1)), torch.randn(9, 2, 4)
    assert_close(pool.predict(net, x), net(x))
    assert_close(pool.predict(net, DataLoader(x, 4, num_workers=1)), net(x))
    assert len(exports) == 1
    assert "len" not in globals()


def test_a_torchscript_module(pool):
    net, x = torch.jit.script(nn.Sequential(nn.Linear(4, 2), nn.Dropout())), torch.randn(5, 4)
    y = pool.predict(net, x)
    assert net.training
    assert_close(y, net.eval()(x))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Function(lambda y: y if y.sum() > 0 else -y), "depends on a tensor's values"),
        (lambda: Function(lambda y: y + torch.randn_like(y)), "random or keeps state"),
        (Counting, "random or keeps state"),
        (lambda: nn.LazyLinear(3), "no values yet"),
    ],
)
def test_what_no_export_can_hold_is_refused(pool, make, cause):
    net = make()
    with pytest.raises(gy.FailedPreconditionError, match=cause):
        pool.predict(net, torch.randn(4, 4))
    assert not any(buffer.any() for buffer in net.buffers())


def test_a_wrong_export_is_never_used(pool, exports):
    x = torch.randn(4, 4)
    wrong_once = Function(lambda y: y * (1.05 if torch.compiler.is_exporting() else 1))
    assert_close(pool.predict(wrong_once, x), wrong_once(x))
    assert len(exports) == 2

    def exporting():
        return torch.compiler.is_exporting() or torch.jit.is_tracing()

    with pytest.raises(gy.FailedPreconditionError, match="does not give PyTorch's results"):
        pool.predict(Function(lambda y: y + exporting() * 0.1), x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
def test_half_precision(pool, dtype, tolerance):
    net = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh()).to(dtype)
    x = torch.randn(40, 4).to(dtype)
    assert_close(pool.predict(net, x), net(x), tolerance)
    assert_close(pool.predict(gy.torch.model(net, run="whole"), x), net(x), tolerance)
    assert_close(pool.predict(net, x.double().numpy()), net(x), tolerance)


def test_pytorchs_own_transformer_with_padding(pool):
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    inputs = {"src": torch.randn(2, 5, 8), "src_key_padding_mask": torch.ones(2, 5).triu(3) > 0}
    assert_close(pool.predict(net, inputs), net(**inputs))
    assert torch.backends.mha.get_fastpath_enabled()


Pair = collections.namedtuple("Pair", "first last")


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    ends: Pair
    length: int
    loss: None = None


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(300, 64), nn.Linear(64, 300, bias=False)
        self.head.weight = self.words.weight

    def forward(self, input_ids=None, unused=None, attention_mask=None, scale=1):
        x = self.words(input_ids) * attention_mask[..., None] * scale
        return Output(self.head(x), Pair(x[:, 0], x[:, -1]), input_ids.shape[1])


def test_keywords_structured_outputs_and_ragged_batches(pool, exports):
    net = Tagger()
    batches = [
        {"input_ids": torch.randint(300, shape), "attention_mask": torch.ones(shape), "scale": 0.5}
        for shape in [(4, 4), (3, 7), (1, 2), (2, 1)]
    ]
    expected = [net(**batch) for batch in batches]
    for result, wanted in zip(pool.predict(net, batches, stream=True), expected, strict=True):
        assert (type(result), result.length, result.loss) == (Output, wanted.length, None)
        assert_close(result.logits, wanted.logits, 1e-4)
        assert_close(result.ends.last, wanted.ends.last)
    logits, first = pool.predict(net, iter(batches), outputs=["logits", "ends.first"])
    assert_close(first, torch.cat([it.ends.first for it in expected]))
    for result, wanted in zip(logits, [row for it in expected for row in it.logits], strict=True):
        assert_close(result, wanted, 1e-4)
    with pytest.raises(gy.InvalidArgumentError, match=r"no output 'logit'.*'logits', 'ends'"):
        pool.predict(net, batches[0], outputs="logit")
    (export,) = exports
    assert sum(file.size_bytes for file in export.source.files) < 1.5 * net.words.weight.nbytes


def test_a_recurrent_layer_with_its_batch_on_the_second_axis(pool, exports):
    net = nn.LSTM(4, 5, bidirectional=True)
    for x in (torch.randn(6, 40, 4), torch.randn(50, 1, 4)):
        (y, (_, cell)), (wanted, (_, wanted_cell)) = pool.predict(net, x), net(x)
        assert_close(y, wanted)
        assert_close(cell, wanted_cell)
    x = torch.randn(4, 8, 4)
    assert_close(pool.predict(net, iter(x.split(4, 1)), outputs=0), net(x)[0])
    assert len(exports) == 1


@pytest.mark.parametrize("free", [False, True])
def test_an_exported_program_and_a_loader_with_labels(pool, exports, tmp_path, free):
    net, x = Function(torch.relu), torch.randn(11, 4)
    shapes = ({0: torch.export.Dim("batch")},) if free else None
    program = torch.export.export(net, (x[:4].clone(),), dynamic_shapes=shapes)
    if free:
        torch.export.save(program, tmp_path / "net.pt2")
        program = gy.torch.model(tmp_path / "net.pt2")
    assert_close(pool.predict(program, x), net(x))
    assert_close(pool.predict(program, DataLoader(TensorDataset(x, x[:, 0]), 5)), net(x))
    assert len(exports) == 1


def test_outside_predict(pool):
    net, x = Function(lambda y: {"y": y.sigmoid()}), torch.randn(1, 4)
    model = gy.torch.model(net)
    y = model(gy.input("x", "float32", [None, 4]) * 2)["y"]
    assert_close(pool.run({"y": y}, {"x": x})["y"], net(x * 2)["y"])
    assert_close(pool.run(model, {"x": x})["y"], net(x)["y"])
    assert_close(pool.run(model.export(x), {"x": x.repeat(7, 1)})["y"], net(x.repeat(7, 1))["y"])
    with pytest.raises(gy.InvalidArgumentError, match="every size"):
        gy.torch.model(Function(lambda y: y[:9] if y.shape[0] > 9 else -y))(
            gy.input("x", "float32", [None, 4])
        )


@pytest.fixture
def results(monkeypatch):
    """Gets the result of each job that `predict` runs."""
    found, run = [], gy.PreparedGraph._run

    def noted(*args, **kwargs):
        found.append(result := run(*args, **kwargs))
        return result

    monkeypatch.setattr(gy.PreparedGraph, "_run", noted)
    return found


class Cache:
    """As in Hugging Face's models, it is no class that PyTorch knows, and calls change it."""

    def __init__(self):
        self.keys, self.cumulative_length = torch.zeros(1, 0, 1024), 0

    def update(self, keys):
        self.keys = torch.cat([self.keys, keys], 1)
        self.cumulative_length += keys.shape[1]


def test_a_kept_cache_stays_on_its_gpu(pool, exports, results):
    class Remembering(nn.Linear):
        def forward(self, x, cache):
            cache.update(super().forward(x))
            return {"y": cache.keys.sum((1, 2)) / cache.cumulative_length, "cache": cache}

    net, ours, theirs = Remembering(4, 1024), Cache(), Cache()
    for length in (5, 1, 1, 1, 1):
        x = torch.randn(1, length, 4)
        result = pool.predict(net, (x, ours), keep="cache", device="/gpu:1")
        ours = result["cache"]
        assert_close(result["y"], net(x, theirs)["y"], 1e-4)
    assert len(exports) == 1
    assert (ours.keys.device, ours.cumulative_length) == ("/device:GPU:1", 9)
    assert all(copy.size_bytes < 4096 for result in results[-2:] for copy in result.copies)
    assert_close(ours.keys.numpy(), theirs.keys)


def test_a_module_too_large_for_one_gpu_spreads_and_its_weights_stay(results):
    net = nn.Sequential(*(it for _ in range(8) for it in (nn.Linear(512, 512), nn.Tanh())))
    x = torch.randn(40, 512)
    with (
        Server("--emulate-gpus", 4, "--emulated-gpu-memory", "7MiB") as server,
        gy.connect(server.address) as pool,
    ):
        for _ in range(2):
            assert_close(pool.predict(net, x, batch_size=8, device="gpu"), net(x))
        (model,) = pool.models()
    assert len(model.replicas) > 1
    sent = [sum(it.bytes_in for it in result.devices) for result in results]
    assert sent[0] > 8 << 20
    assert max(sent[1:]) < 1 << 20


def example(name, server):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/pytorch" / name],
        env={**os.environ, "GPUYARD_ADDRESS": server.address},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "agrees with PyTorch: True" in done.stdout
    return done.stdout


def test_the_embedding_example():
    with Server("--emulate-gpus", 2) as server:
        output = example("embed_sentences.py", server)
    assert "5000 sentences on /device:GPU:0, /device:GPU:1" in output


def test_the_generation_example():
    with Server("--emulate-gpus", 2) as server:
        output = example("generate.py", server)
        with gy.connect(server.address) as pool:
            assert len(pool.models()) == 1
    assert "holds 24 tokens on /device:GPU" in output


def test_the_manual(server, monkeypatch):
    monkeypatch.setenv("GPUYARD_ADDRESS", server.address)
    names = {}
    exec(python_blocks("docs/pytorch.md", server.address), names)
    assert_close(names["y"], names["net"](names["x"]))
    names["pool"].close()


def test_importing_gpuyard_does_not_import_pytorch():
    code = "import sys, gpuyard; gpuyard.torch.model; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
