"""The server's --config file."""

import gpuyard as gy
import pytest
from harness import Server


def start_with(tmp_path, content, *flags):
    (tmp_path / "server.toml").write_bytes(content)
    return Server("--config", tmp_path / "server.toml", *flags)


def gpu_sizes(server):
    with gy.connect(server.address) as pool:
        return [gpu.memory_total_bytes >> 20 for gpu in pool.devices("GPU")]


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfemulate-gpus = 2\r\nemulated-gpu-memory = "64MiB" # Each\r\n',
        b'Emulate_GPUs = 2\nEMULATED_GPU_MEMORY = "64mib"\nLog-Level = "INFO"\nmax_lease = "1w"',
        b"\"emulate-gpus\" = 0x2\nemulated-gpu-memory = 67_108_864\ngpus = [\n  'none', # [\n]",
    ],
)
def test_any_form_of_toml_is_read(tmp_path, content):
    with start_with(tmp_path, content) as server:
        assert gpu_sizes(server) == [64, 64]
        assert "server.toml" not in server.log()


@pytest.mark.parametrize(
    "line",
    [b"max-lease = 3d", b"Log_Level = INFO", b"fixed-costs", b"; Ours", b"[default]", b"# Caf\xe9"],
)
def test_a_looser_file_of_an_earlier_release_opens_with_a_warning(tmp_path, line):
    content = b'\xef\xbb\xbfemulate-gpus = 2\n%s\nemulated-gpu-memory = "64MiB"\n' % line
    with start_with(tmp_path, content) as server:
        assert gpu_sizes(server) == [64, 64]
        assert "server.toml, line 2: " in server.log()


def test_a_flag_beats_the_file_but_hides_no_mistake(tmp_path):
    content = b'emulated-gpu-memory = "64MiB"\nemulate-gpus = %d\n'
    with start_with(tmp_path, content % 2, "--emulate-gpus", 1) as server:
        assert gpu_sizes(server) == [64]
    with pytest.raises(RuntimeError, match=r"server\.toml, line 2: --emulate-gpus"):
        start_with(tmp_path, content % -1, "--emulate-gpus", 1)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"max-jobs = 1\n\nmax-jobs = 2\n", 3),
        (b'gpus = [\n"none",\n]\nzzz = 1\naaa = 1\n', 4),
        (b"max-jobs = 1\nMax_Jobs = 2\n", 2),
        (b'max-lease = "1:30"\n', 1),
        (b'config = "other.toml"\n', 1),
        ("max-jobs = 1\n".encode("utf-16"), 1),
    ],
)
def test_the_first_mistake_is_named(tmp_path, content, line):
    with pytest.raises(RuntimeError, match=rf"server\.toml, line {line}: "):
        start_with(tmp_path, content)
