"""Two small transformers with random weights, so that the examples need no download."""

import torch
from torch import Tensor, nn

VOCABULARY, WIDTH, HEADS, LAYERS, LONGEST = 500, 64, 4, 2, 256

# The keys and the values of one layer, each of shape [batch, heads, tokens, width of a head].
Past = tuple[Tensor, Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, visible: Tensor, past: Past | None = None) -> tuple[Tensor, Past]:
        heads = self.project(x).unflatten(-1, (3, HEADS, WIDTH // HEADS)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads[0], heads[1], heads[2]
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        scores = queries @ keys.transpose(2, 3) * (WIDTH // HEADS) ** -0.5
        attended = scores.masked_fill(~visible, -torch.inf).softmax(-1) @ values
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x), (keys, values)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.places = nn.Embedding(LONGEST, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))


class Encoder(Transformer):
    """Gives a vector for each sentence: the mean over its tokens."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        for block in self.blocks:
            x, _ = block(x, attention_mask[:, None, None, :] > 0)
        weights = attention_mask[:, :, None].to(x.dtype)
        return (x * weights).sum(1) / weights.sum(1)


class Decoder(Transformer):
    """Gives the likeliest next token, and the cache with the given tokens added to it."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor, cache: list[Past]) -> tuple[Tensor, list[Past]]:
        seen = cache[0][0].shape[2]
        everything = torch.arange(seen + tokens.shape[1])
        new = seen + torch.arange(tokens.shape[1])
        x, grown = self.words(tokens) + self.places(new), []
        for block, past in zip(self.blocks, cache, strict=True):
            x, present = block(x, everything[None, :] <= new[:, None], past)
            grown.append(present)
        return self.head(x[:, -1]).argmax(-1, keepdim=True), grown


def empty_cache(batch: int) -> list[Past]:
    nothing = torch.zeros(batch, HEADS, 0, WIDTH // HEADS)
    return [(nothing, nothing)] * LAYERS
