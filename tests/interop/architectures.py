"""Small networks with the layers of well-known ones. Each maker takes a width."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    """Layers, and a function of them and the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def residual(*layers):
    return Net(lambda m, x: x + m.inner(x), inner=nn.Sequential(*layers))


def convolution(inputs, outputs, size, activation=nn.ReLU, **options):
    layer = nn.Conv2d(inputs, outputs, size, padding="same", **options)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def classifier(width, *layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 5))


def images(batch):
    return (torch.randn(batch, 3, 16, 16),)


def tokens(batch):
    mask = torch.ones(batch, 3 * batch, dtype=torch.int64)
    mask[1, batch:] = 0
    return torch.randint(0, 50, mask.shape), mask


def resnet(n):
    blocks = [residual(convolution(n, n, 1), convolution(n, n, 3)) for _ in range(3)]
    return classifier(n, nn.Conv2d(3, n, 7, 2, 3), nn.MaxPool2d(3, 2, 1), *blocks), images


def mobilenet(n):
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(n, n, 1), nn.Hardsigmoid())
    excite = Net(lambda m, x: x * m.gate(x), gate=gate)
    block = residual(convolution(n, n, 5, nn.Hardswish, groups=n), excite, convolution(n, n, 1))
    return classifier(n, nn.Conv2d(3, n, 3, 2, 1), block), images


def feed_forward(n):
    return nn.Sequential(nn.LayerNorm(n), nn.Linear(n, 2 * n), nn.GELU(), nn.Linear(2 * n, n))


def convnext(n):
    mix = Net(lambda m, x: m.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), mlp=feed_forward(n))
    block = residual(nn.Conv2d(n, n, 7, padding=3, groups=n), mix)
    return classifier(n, nn.Conv2d(3, n, 4, 4), block), images


def deeplab(n):
    def forward(m, x):
        inner = m.stem(x)
        pooled = F.interpolate(inner.mean((2, 3), True), inner.shape[2:], mode="bilinear")
        classes = m.head(torch.cat([m.wide(inner), pooled], 1))
        return F.interpolate(classes, x.shape[2:], mode="bilinear")

    layers = {"stem": nn.Conv2d(3, n, 3, 3), "wide": convolution(n, n, 3, dilation=2)}
    return Net(forward, **layers, head=nn.Conv2d(2 * n, 4, 1)), images


def unet(n):
    def forward(m, x):
        skip = F.silu(m.stem(x))
        joined = torch.cat([skip, m.inner(skip)], 1)
        return F.interpolate(F.pixel_shuffle(m.head(joined), 2), scale_factor=2)

    stem = nn.Sequential(nn.Conv2d(3, n, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, n))
    inner = nn.Sequential(nn.AvgPool2d(2), nn.ConvTranspose2d(n, n, 3, 2, 1, 1))
    return Net(forward, stem=stem, inner=inner, head=nn.Conv2d(2 * n, 4, 1)), images


class Block(nn.Module):
    """A transformer's, with four heads."""

    def __init__(self, n, key_heads=4, rotary=False):
        super().__init__()
        self.size, self.key_heads, self.rotary = n // 4, key_heads, rotary
        self.norm = nn.LayerNorm(n)
        self.qkv = nn.Linear(n, n + 2 * key_heads * self.size)
        self.out, self.mlp = nn.Linear(n, n), feed_forward(n)

    def rotate(self, x):
        rates = 100 ** -(torch.arange(self.size) % (self.size // 2) / self.size)
        angles = torch.arange(x.shape[2])[:, None] * rates
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def forward(self, x, mask=None):
        normal = x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt() if self.rotary else self.norm(x)
        heads = self.qkv(normal).reshape(*x.shape[:2], -1, self.size).transpose(1, 2)
        q, k, v = heads.split([4, self.key_heads, self.key_heads], 1)
        if self.rotary:
            q, k = self.rotate(q), self.rotate(k)
        k, v = (t[:, :, None].expand(-1, -1, 4 // self.key_heads, -1, -1) for t in (k, v))
        mixed = F.scaled_dot_product_attention(q, k.flatten(1, 2), v.flatten(1, 2), mask)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def language(n, causal, **options):
    def forward(m, ids, mask):
        x = m.words(ids) + m.places(mask.cumsum(1))
        seen = mask[:, None, None].bool()
        if causal:
            seen = seen & torch.ones(ids.shape[1], ids.shape[1]).tril().bool()
        for block in m.blocks:
            x = block(x, seen)
        return x @ m.words.weight.T

    blocks = nn.ModuleList(Block(n, **options) for _ in range(3))
    return Net(
        forward, words=nn.Embedding(50, n), places=nn.Embedding(20, n), blocks=blocks
    ), tokens


def vit(n):
    def forward(m, x):
        patches = m.stem(x).flatten(2).transpose(1, 2)
        return m.block(torch.cat([m.first.expand(x.shape[0], -1, -1), patches], 1))[:, 0]

    first = nn.Parameter(torch.randn(1, 1, n))
    return Net(forward, stem=nn.Conv2d(3, n, 8, 8), first=first, block=Block(n)), images


def whisper(n):
    stem = nn.Sequential(nn.Conv1d(8, n, 3, padding=1), nn.GELU(), nn.Conv1d(n, n, 3, 2, 1))
    net = Net(lambda m, x: m.block(m.stem(x).transpose(1, 2)), stem=stem, block=Block(n))
    return net, lambda batch: (torch.randn(batch, 8, 20),)


def lstm(n):
    layer = nn.LSTM(6, n, 2, batch_first=True, bidirectional=True)
    return Net(lambda m, x: m.layer(x)[0], layer=layer), lambda batch: (torch.randn(batch, 5, 6),)


def voxel_gan(n):
    layers = [nn.Linear(9, 8 * n), nn.Unflatten(1, (n, 2, 2, 2)), nn.ConvTranspose3d(n, n, 4, 2, 1)]
    layers += [nn.BatchNorm3d(n), nn.ReLU(), nn.ConvTranspose3d(n, 1, 4, 2, 1), nn.Tanh()]
    return nn.Sequential(*layers), lambda batch: (torch.randn(batch, 9),)


MAKERS = {
    **{it.__name__: it for it in (resnet, mobilenet, convnext, vit, deeplab, unet)},
    **{it.__name__: it for it in (whisper, lstm, voxel_gan)},
    "bert": lambda n: language(n, causal=False),
    "gpt2": lambda n: language(n, causal=True),
    "llama": lambda n: language(n, causal=True, key_heads=2, rotary=True),
}
