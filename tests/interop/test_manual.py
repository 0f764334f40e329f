from harness import python_blocks


def test_its_code_runs_in_order(server, monkeypatch):
    monkeypatch.setenv("GPUYARD_ADDRESS", server.address)
    names = {}
    exec(python_blocks("docs/tensorflow.md", server.address), names)
    assert names["y"].shape == (100, 3)
    names["pool"].close()
