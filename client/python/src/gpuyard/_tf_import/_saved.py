"""Reads SavedModels and checkpoints. TensorFlow itself restores their variables."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._api import Message
from .._arrays import Array
from .._errors import FailedPreconditionError, invalid_request
from .._onnx_file import naming_file
from ._graph_def import malformed, read_graph_def

VARIABLES = ("VariableV2", "Variable", "VarHandleOp")
_CHECKPOINT_FILES = (".meta", ".index", ".data-")
_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclass
class Saved:
    graph: Message
    # Gives the values of some of its variables' nodes. It is None if none were saved.
    read: Callable[[Sequence[Message]], list[Array]] | None = None
    # A SavedModel's names for some tensors.
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)


def read_saved(source: Any, checkpoint: Any, signature: str | None) -> Saved:
    """Takes all that `import_graph_def` does."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        folder = path.parent if path.name in _MODEL_FILES else path
        if any((folder / name).is_file() for name in _MODEL_FILES):
            return _saved_model(folder, signature)
        if (
            path.is_dir()
            or path.suffix.startswith(_CHECKPOINT_FILES)
            or Path(f"{path}.index").exists()
        ):
            return _meta_graph(path, checkpoint)
    graph = read_graph_def(source)
    if checkpoint is None:
        return Saved(graph)

    def read(variables: Sequence[Message]) -> list[Array]:
        with _reading("checkpoint", Path(checkpoint)) as tf:
            reader = tf.train.load_checkpoint(_prefix(tf, Path(checkpoint)))
            return [reader.get_tensor(node.name) for node in variables]

    return Saved(graph, read)


@contextlib.contextmanager
def _reading(what: str, path: Path) -> Iterator[Any]:
    """Gives TensorFlow, and makes our errors of its own."""
    try:
        import tensorflow as tf  # Slow to import, and a plain GraphDef does not need it.
    except ImportError:
        problem = f"reading the {what} {str(path)!r} needs TensorFlow; install it"
        raise FailedPreconditionError(problem, "UNSUPPORTED_MODEL") from None
    from google.protobuf.message import DecodeError

    with naming_file(f"{what} {str(path)!r}", str(path)):
        try:
            yield tf
        except (tf.errors.OpError, DecodeError, OSError, RuntimeError, ValueError) as cause:
            text = " ".join(str(getattr(cause, "message", cause)).split())
            raise malformed(f"TensorFlow cannot read it: {text[:300]}") from None


def _prefix(tf: Any, path: Path) -> str:
    """What the files of a checkpoint start with. A folder stands for its latest."""
    if not path.is_dir():
        return str(path.with_suffix("") if path.suffix.startswith(_CHECKPOINT_FILES) else path)
    if (state := tf.train.get_checkpoint_state(str(path))) is None:
        raise malformed("the folder has neither a saved_model.pb nor a file named checkpoint")
    # That file may hold the path of the folder before it was moved or copied.
    return str(path / Path(state.model_checkpoint_path).name)


def _restored(tf: Any, restore: Callable[[Any], Any], variables: Sequence[Message]) -> list[Array]:
    # The GPUs are the server's, so this session must not take their memory.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=config) as session:
        restore(session)
        tensors = []
        for node in variables:
            op = graph.get_operation_by_name(node.name)
            tensor = op.outputs[0]
            if node.op == "VarHandleOp":
                tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=op.get_attr("dtype"))
            tensors.append(tensor)
        return list(session.run(tensors))


def _meta_graph(path: Path, checkpoint: Any) -> Saved:
    with _reading("checkpoint", path) as tf:
        meta = Path(f"{_prefix(tf, path)}.meta")
        if not meta.exists():
            raise malformed(f"there is no {meta.name}; pass the graph, and this as `checkpoint`")
        graph = read_graph_def(tf.compat.v1.MetaGraphDef.FromString(meta.read_bytes()).graph_def)

    def read(variables: Sequence[Message]) -> list[Array]:
        def restore(session: Any) -> None:
            saver = tf.compat.v1.train.import_meta_graph(str(meta), clear_devices=True)
            saver.restore(session, _prefix(tf, Path(checkpoint or path)))

        with _reading("checkpoint", Path(checkpoint or path)):
            return _restored(tf, restore, variables)

    return Saved(graph, read)


def _saved_model(folder: Path, signature: str | None) -> Saved:
    with _reading("SavedModel", folder) as tf:
        from tensorflow.python.saved_model.loader_impl import parse_saved_model

        graphs = parse_saved_model(str(folder)).meta_graphs
        serving = [it for it in graphs if list(it.meta_info_def.tags) == ["serve"]] or graphs
        if len(serving) != 1:
            raise malformed(f"it has {len(graphs)} graphs, and none has only the tag 'serve'")
    (meta,) = serving
    names = sorted(name for name in meta.signature_def if not name.startswith("__"))
    chosen = signature or (names[0] if len(names) == 1 else "serving_default")
    if chosen not in names and (names or signature):
        raise invalid_request(f"the SavedModel's signatures are {names}; pass one as `signature`")

    def read(variables: Sequence[Message]) -> list[Array]:
        def restore(session: Any) -> None:
            tags = list(meta.meta_info_def.tags)
            tf.compat.v1.saved_model.load(session, tags, str(folder), clear_devices=True)

        with _reading("SavedModel", folder):
            return _restored(tf, restore, variables)

    saved = Saved(read_graph_def(meta.graph_def), read)
    if names:
        saved.inputs = {key: it.name for key, it in meta.signature_def[chosen].inputs.items()}
        saved.outputs = {key: it.name for key, it in meta.signature_def[chosen].outputs.items()}
    return saved
