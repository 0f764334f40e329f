"""Well-known architectures with seeded random weights, in PyTorch and as ONNX files.

python tests/bench/zoo.py FOLDER [NAME...] writes NAME.onnx, with the inputs x0, x1... and the
output y, and NAME.npz, with sample inputs and PyTorch's output.

PyTorch and the model libraries are imported only when a model is built, since that takes seconds.
"""

import fcntl
import sys
import warnings
from pathlib import Path

import numpy as np

# PyTorch 2.10's default exporter writes wrong files for some of these, and loops for others.
OLDER_EXPORTER = {"resnet50", "resnet50_b64_f16", "deeplabv3", "convnext_t", "lstm"}


def pick(model, key, *names):
    """A module that keeps one of a model's outputs. With `names`, it calls it by keyword."""
    import torch

    class Pick(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *xs):
            if names:
                return self.model(**{name: xs[i] for i, name in enumerate(names)})[key]
            return self.model(*xs)[key]

    return Pick()


def noise(*shape):
    import torch

    return (torch.randn(*shape),)


def classifier(name, batch=2):
    import torchvision

    return torchvision.models.get_model(name), noise(batch, 3, 224, 224)


def vit():
    import timm

    return timm.create_model("vit_small_patch16_224"), noise(2, 3, 224, 224)


def deeplab():
    from torchvision.models import segmentation

    model = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return pick(model, "out"), noise(2, 3, 224, 224)


def language(kind, key, shape=(2, 128), vocab_size=8000, **settings):
    import torch
    import transformers

    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(vocab_size=vocab_size, **settings))
    mask = torch.ones(shape, dtype=torch.int64)
    mask[1, shape[1] // 2 :] = 0
    tokens = torch.randint(5, vocab_size, shape)
    return pick(model, key, "input_ids", "attention_mask"), (tokens, mask)


def llama():
    sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    return language("LlamaForCausalLM", "logits", use_cache=False, **sizes, **heads)


def whisper():
    from transformers import WhisperConfig, WhisperModel

    encoder = WhisperModel(WhisperConfig(max_source_positions=300)).encoder
    return pick(encoder, "last_hidden_state"), noise(2, 80, 600)


def lstm():
    from torch import nn

    return pick(nn.LSTM(64, 256, 2, batch_first=True, bidirectional=True), 0), noise(2, 50, 64)


def voxel_generator():
    from torch import nn

    layers = [nn.Linear(200, 256 * 8), nn.Unflatten(1, (256, 2, 2, 2))]
    for wide, narrow in ((256, 128), (128, 64), (64, 32)):
        layers += [nn.ConvTranspose3d(wide, narrow, 4, 2, 1), nn.BatchNorm3d(narrow), nn.ReLU()]
    return nn.Sequential(*layers, nn.ConvTranspose3d(32, 1, 4, 2, 1), nn.Tanh()), noise(2, 200)


# In float32, at batch 2.
SMALL = {
    "resnet50": lambda: classifier("resnet50"),
    "mobilenet_v3": lambda: classifier("mobilenet_v3_large"),
    "convnext_t": lambda: classifier("convnext_tiny"),
    "vit_s": vit,
    "deeplabv3": deeplab,
    "bert": lambda: language("BertModel", "last_hidden_state", num_hidden_layers=4),
    "gpt2": lambda: language("GPT2LMHeadModel", "logits", n_layer=4, use_cache=False),
    "llama": llama,
    "whisper": whisper,
    "lstm": lstm,
    "voxel_gan": voxel_generator,
}
# In float16, and too much work for a CPU.
LARGE = {
    "resnet50_b64_f16": lambda: classifier("resnet50", batch=64),
    "bert_32x512_f16": lambda: language("BertModel", "last_hidden_state", (32, 512), 30522),
}
# Exported with a free batch size and length.
ANY_LENGTH = {
    "bert_any_length": lambda: language(
        "BertModel", "last_hidden_state", (2, 64), hidden_size=384, intermediate_size=1536
    ),
}


def build(name):
    """Gives the model, on the CPU and ready for inference, and its inputs."""
    import torch

    torch.manual_seed(0)
    model, inputs = (SMALL | LARGE | ANY_LENGTH)[name]()
    norms = [it for it in model.modules() if isinstance(it, torch.nn.modules.batchnorm._BatchNorm)]
    if norms:  # Untrained statistics would shrink the outputs to nothing.
        for layer in norms:
            layer.momentum = 1.0
        with torch.no_grad():
            model.train()(*(x[:4] for x in inputs))
    if name in LARGE:
        model, inputs = (
            model.half(),
            tuple(x.half() if x.is_floating_point() else x for x in inputs),
        )
    return model.eval(), inputs


def export(name, model, inputs, folder, device="cpu"):
    """Gives the ONNX file, which it writes unless it is there. A large model moves to `device`."""
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    with (folder / f"{name}.done").open("a") as done, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fcntl.flock(done, fcntl.LOCK_EX)
        if done.seek(0, 2) == 0:
            older = name in OLDER_EXPORTER
            if older and name in LARGE:  # That exporter runs the model.
                model, inputs = model.to(device), tuple(x.to(device) for x in inputs)
            names = {"input_names": [f"x{i}" for i in range(len(inputs))], "output_names": ["y"]}
            if name in ANY_LENGTH:
                free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
                names["dynamic_shapes"] = (tuple(free for _ in inputs),)
            torch.onnx.export(model, inputs, path, dynamo=not older, verbose=False, **names)
            done.write(torch.__version__)
    return path


def main(folder, *names):
    import torch

    for name in names or SMALL:
        if (sample := Path(folder, f"{name}.npz")).exists():
            continue
        model, inputs = build(name)
        export(name, model, inputs, Path(folder))
        with torch.no_grad():
            expected = model(*inputs).numpy()
        np.savez(sample, y=expected, **{f"x{i}": x.numpy() for i, x in enumerate(inputs)})


if __name__ == "__main__":
    main(*sys.argv[1:])
