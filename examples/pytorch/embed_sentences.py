"""Embeds 5,000 sentences of unequal length, on all the GPUs that are free.

Start a server first. Without a GPU: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy
import numpy as np
import torch
from small_transformer import VOCABULARY, Encoder
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader


def padded(batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Pads a batch to its own longest sentence, as a tokenizer would."""
    ids = pad_sequence(batch, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


torch.manual_seed(0)
encoder = Encoder()
sentences = [torch.randint(1, VOCABULARY, (n,)) for n in torch.randint(3, 40, (5000,)).tolist()]

# Sentences of about the same length share a batch, so little work goes into padding.
order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
loader = DataLoader(sentences, batch_size=128, sampler=order, collate_fn=padded)

with gy.connect() as pool:
    vectors = pool.predict(encoder, loader)[np.argsort(order)]
    used = sorted(device for model in pool.models() for device in model.replicas)

with torch.no_grad():
    expected = encoder(**padded(sentences[::100])).numpy()
print(f"embedded {len(vectors)} sentences on {', '.join(used)}")
print(f"agrees with PyTorch: {np.allclose(vectors[::100], expected, atol=1e-4)}")
