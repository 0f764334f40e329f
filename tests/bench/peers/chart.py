"""Draws the README's chart from what `make bench-peers` measured: chart.py >docs/peers.svg"""

import json
import math
from pathlib import Path

BUILD = Path(__file__).parents[3] / "build"
MODELS = {
    "resnet50": "ResNet-50",
    "mobilenet_v3": "MobileNetV3",
    "convnext_t": "ConvNeXt-T",
    "vit_s": "ViT-S",
    "deeplabv3": "DeepLabV3",
    "bert": "BERT",
    "gpt2": "GPT-2",
    "llama": "Llama",
    "whisper": "Whisper",
    "lstm": "LSTM",
    "voxel_gan": "3-D GAN",
}
RUNTIMES = {"onnxruntime": "ONNX Runtime", "pytorch": "PyTorch"}
CASES = [
    "Tiny job, known graph",
    "Tiny job, new graph",
    "Matrix powers, N = 2048",
    "400 MB round trip",
    "10,000 nodes, first run",
    "10,000 nodes, re-run",
    "Fused chain",
    "Start to first answer",
]
LABELS_END, EVEN, DECADE, PITCH = 180, 400, 200, 22


def x_of(gain):
    return round(EVEN + DECADE * math.log10(gain))


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def against_best(label, ours, peers):
    best = min(peers, key=peers.get)
    return label, peers[best] / ours, best


def model_rows():
    for name, seconds in json.loads((BUILD / "zoo.json").read_text()).items():
        peers = {title: seconds[key] for key, title in RUNTIMES.items()}
        yield against_best(MODELS[name], seconds["gpuyard"], peers)


def case_rows():
    figures = json.loads((BUILD / "peers.json").read_text())
    for case in CASES:
        peers = {name: figures[case][name] for name in ("TensorFlow", "Ray", "Dask")}
        yield against_best(case, figures[case]["Gpuyard"], peers)


def panel(top, title, rows):
    """Gives its parts, and where it ends."""
    first, bottom = top + 32, top + 32 + PITCH * len(rows)
    parts = [text(16, top + 20, title)]
    for tick in (0.1, 0.3, 1, 3, 10):
        parts.append(f'<path d="M{x_of(tick)} {first - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x_of(tick), bottom + 14, f"{tick}&#215;", "middle"))
    for place, (label, gain, peer) in enumerate(rows):
        y, colour = first + PITCH * place, "#2a7ab9" if gain >= 1 else "#c76b29"
        parts.append(text(LABELS_END, y + 12, label, "end"))
        parts.append(f'<path d="M{EVEN} {y}H{x_of(gain)}v15H{EVEN}z" fill="{colour}"/>')
        parts.append(text(max(EVEN, x_of(gain)) + 6, y + 12, f"{gain:.2f}&#215; {peer}"))
    return parts, bottom + 24


def main():
    title = (
        "Models: times as fast as the better of ONNX Runtime and PyTorch in process, on two cores"
    )
    models, middle = panel(0, title, list(model_rows()))
    title = "Graphs: times as fast as the best of TensorFlow, Ray and Dask, on two cores"
    cases, bottom = panel(middle, title, list(case_rows()))
    size, font = f'width="740" height="{bottom}"', 'font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>')
    print(f'<rect {size} fill="white"/>', *models, *cases, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
