"""K-means clustering, repeated on the server until no centre moves.

Start a server first. Without a GPU: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy
import numpy as np

K = 3

points = gy.input("points", "float32", [None, 2])
centres = gy.input("centres", "float32", [K, 2])
distances = gy.reduce_sum((points[:, None] - centres) ** 2, axis=-1)
members = (gy.range(K)[:, None] == gy.arg_min(distances, axis=1)).astype("float32")
counts = gy.reduce_sum(members, axis=1, keepdims=True)
new_centres = gy.where(counts > 0, members @ points / counts, centres)
done = gy.reduce_min(new_centres == centres)

random = np.random.default_rng(0)
blobs = [random.normal(middle, 1, (2000, 2)) for middle in ([-4, 0], [1, 5], [6, -2])]
cloud = np.concatenate(blobs).astype(np.float32)
start = cloud[:1]
while len(start) < K:  # Each starts as far from the others as it can.
    gaps = np.linalg.norm(cloud[:, None] - start, axis=-1).min(axis=1)
    start = np.vstack([start, cloud[gaps.argmax()]])

with gy.connect() as pool:
    step = pool.prepare({"new_centres": new_centres, "done": done}, device="gpu")
    result = step(
        {"points": cloud, "centres": start},
        repeat=100,
        carry={"new_centres": "centres"},
        until="done",
    )

print(f"converged after {result.iterations} iterations")
for x, y in sorted(result["new_centres"].tolist()):
    print(f"centre {x:.2f} {y:.2f}")
