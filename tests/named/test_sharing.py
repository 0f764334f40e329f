"""What other users can and cannot do with a named model."""

import gpuyard as gy
import numpy as np
import pytest
from harness import run_cli
from models.samples import Layers, parsed
from named.support import X, factor_of, info_of, refusal, scaling


def test_a_private_model_is_its_owners_alone(site, name):
    site.ann.publish(scaling(2), name)
    anns = site.ann.model(name)
    for other in (site.bo, site.admin):
        assert info_of(other, name) is None
        assert refusal(other.model, name).reason == "MODEL_NAME_NOT_FOUND"
        assert refusal(factor_of, other, anns).reason == "MODEL_NAME_NOT_FOUND"
        assert refusal(other.submit, anns, {"x": X}).reason == "MODEL_NAME_NOT_FOUND"
    site.bo.publish(scaling(3), name)
    assert (factor_of(site.ann, name), factor_of(site.bo, name)) == (2, 3)
    assert refusal(site.bo.named_models, all_users=True).code == "PERMISSION_DENIED"
    owners = [it.owner for it in site.admin.named_models(all_users=True) if it.name == name]
    assert owners == ["ann", "bo"]

    # Sharing takes nothing from a user who had the name first.
    site.ann.update_model(name, shared=True)
    site.bo.publish(scaling(4), name)
    assert (factor_of(site.admin, name), factor_of(site.bo, name)) == (2, 4)
    assert refusal(site.bo.update_model, name, shared=True).reason == "NOT_MODEL_OWNER"


def test_others_call_a_shared_model_on_its_one_replica_and_cannot_change_it(site, name):
    site.ann.publish(scaling(1), name, shared=True, device="/gpu:0")
    site.ann.publish(scaling(2), name)
    assert [factor_of(it, name) for it in (site.ann, site.bo, site.admin)] == [2, 2, 2]
    assert site.bo.submit(site.bo.model(name), {"x": X}).result()["y"][0, 1] == 2
    current = info_of(site.viewer, name).versions[-1]
    assert current.replicas == ("/device:GPU:0",)
    assert current.calls >= 3
    assert refusal(factor_of, site.viewer, name).code == "PERMISSION_DENIED"
    for other in (site.bo, site.admin):
        assert refusal(other.publish, scaling(9), name).reason == "NOT_MODEL_OWNER"
        assert refusal(other.rollback, name).reason == "NOT_MODEL_OWNER"
        assert refusal(other.update_model, name, shared=False).reason == "NOT_MODEL_OWNER"
    assert refusal(site.bo.remove_model, name).reason == "NOT_MODEL_OWNER"
    assert refusal(site.bo.remove_model, name, 1).reason == "NOT_MODEL_OWNER"

    prepared = site.bo.prepare(site.bo.model(name))
    prepared({"x": X})
    site.ann.update_model(name, shared=False)
    assert refusal(prepared, {"x": X}).reason == "MODEL_NAME_NOT_FOUND"


def test_a_shared_name_stays_its_owners_until_an_admin_releases_it(site, name):
    def release(user, **options):
        address = ("--address", site.folder / f"{user}.json")
        return run_cli("models", "remove", name, "--release-name", *address, **options)

    site.ann.publish(scaling(1), name, shared=True)
    site.admin.remove_model(name)
    for shared in (True, False):
        assert refusal(site.bo.publish, scaling(9), name, shared=shared).reason == "NOT_MODEL_OWNER"
    again = site.ann.publish(scaling(2), name)
    assert (again.version, again.shared) == (2, False), "no number means two things"
    assert "only an admin" in release("bo", status=1)
    release("admin")
    site.bo.publish(scaling(9), name, shared=True)
    assert factor_of(site.ann, name) == 9


def calling(reference, outputs, *more, **attributes):
    call = {"name": "m", "op": "Model", "inputs": ["x"], "attributes": {"model": reference}}
    call["attributes"].update(attributes)
    x = {"name": "x", "op": "Input", "attributes": {"dtype": "float32"}}
    return gy.load_graph({"nodes": [x, call, *more], "outputs": outputs})


@pytest.mark.parametrize("inside_a_graph", [False, True])
def test_a_caller_cannot_reach_inside_a_shared_model(site, name, inside_a_graph):
    net, bo = Layers(), site.bo
    source = gy.model(net.proto, run="split")
    x = gy.input("x", "float32", [None, 64])
    site.ann.publish({"y": source(x) + 0} if inside_a_graph else source, name, shared=True)
    inputs = {"x": net.x}
    result = bo.run(calling(f"@{name}", ["m"]), inputs, detail=True, trace=True, unfused=True)
    inner = [it.node for it in result.placement if it.node.startswith("m/")]
    assert len(inner) >= 4

    for node in inner:
        assert refusal(bo.run, calling(f"@{name}", [node]), inputs).reason == "UNKNOWN_NODE"
        assert (
            refusal(bo.run, calling(f"@{name}", ["m"]), {**inputs, node: X}).reason
            == "INVALID_TENSOR"
        )
    # Nodes that take the inner ones' names stay the caller's own.
    decoys = [{"name": node, "op": "Neg", "inputs": ["x"]} for node in inner]
    decoyed = bo.run(calling(f"@{name}", ["m", *inner], *decoys), inputs)
    net.check(decoyed["m"])
    assert all(np.array_equal(decoyed[node], -net.x) for node in inner)
    assert refusal(bo.run, calling(f"@{name}", ["m:1"]), inputs).reason == "UNKNOWN_NODE"

    by_id = {"name": "by_id", "op": "Model", "inputs": ["x"]}
    for id in (source.id, "0"):
        graph = calling(f"@{name}", ["m", "by_id"], by_id | {"attributes": {"model": id}})
        assert refusal(bo.run, graph, inputs).reason == "MODEL_NOT_FOUND"
        assert refusal(bo.submit, graph, inputs).reason == "MODEL_NOT_FOUND"
    net.check(bo.submit(bo.model(name), inputs).result()["y"])
    assert source.id not in [it.id for it in bo.models()]
    assert not [it for it in (site.server.folder / "jobs").iterdir() if source.id in it.name]
    assert refusal(bo.publish, bo.model(name), f"{name}-copy").reason == "NOT_MODEL_OWNER"


def test_a_caller_cannot_replace_weights_or_choose_the_way(site, name):
    model = parsed(
        "m (float[N, 4] x, float[4] w) => (float[N, 4] y) { y = Mul(x, w) }", w=np.ones(4, "f4")
    )
    site.ann.publish(model, name, shared=True)
    for attributes in ({"fed": [0]}, {"run": "split"}):
        error = refusal(site.bo.run, calling(f"@{name}", ["m"], **attributes), {"x": X})
        assert "runs as it was published" in error.message


def test_a_caller_cannot_overwrite_a_shared_constant(site, name):
    table = np.arange(1 << 17, dtype="float32")
    x = gy.input("x", "float32", table.shape)
    constant = gy.constant(table)
    site.ann.publish({"sum": x + constant, "table": constant}, name, shared=True, device="/gpu:0")
    bo, model = site.bo, site.bo.model(name)
    bo.run(model, {"x": table}, repeat=3, carry={"table": "x"})
    kept = bo.run(model, {"x": table}, keep=["table"])["table"]
    bo.run({"y": x * 0}, {"x": kept}, repeat=3, carry={"y": "x"})
    assert np.array_equal(site.ann.run(model, {"x": table})["sum"], 2 * table)
