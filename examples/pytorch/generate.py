"""Greedy generation. The KV cache stays on the GPUs, and only tokens come back.

Start a server first. Without a GPU: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy
import torch
from small_transformer import Decoder, empty_cache

NEW_TOKENS = 20

torch.manual_seed(0)
decoder = Decoder()
prompt = torch.tensor([[11, 42, 7, 300, 25]])

generated = []
with gy.connect() as pool:
    model = gy.torch.model(decoder)
    tokens, cache = prompt, empty_cache(1)
    for _ in range(NEW_TOKENS):
        # Output 1 is the cache. Its tensors come back as handles, which the next call takes.
        tokens, cache = pool.predict(model, (tokens, cache), keep=1, device="gpu")
        generated.append(tokens.item())
    keys = cache[0][0]
    print(f"the cache holds {keys.shape[2]} tokens on {keys.device}")

# PyTorch reads the whole text again for each token, with no cache.
text = prompt
with torch.no_grad():
    for _ in range(NEW_TOKENS):
        text = torch.cat([text, decoder(text, empty_cache(1))[0]], 1)
print(f"generated {generated}")
print(f"agrees with PyTorch: {generated == text[0, -NEW_TOKENS:].tolist()}")
