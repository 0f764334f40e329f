"""A matrix's largest eigenvalue, by a loop that runs on the server until it converges.

Start a server first. Without a GPU: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy
import numpy as np

matrix = gy.input("matrix", "float32", [None, None])
vector = gy.input("vector", "float32", [None])
product = matrix @ vector
eigenvalue = gy.sqrt(gy.reduce_sum(product**2))
new_vector = product / eigenvalue
done = gy.reduce_max(abs(new_vector - vector)) < 1e-6

samples = np.random.default_rng(0).standard_normal((1000, 200), dtype=np.float32)
covariance = samples.T @ samples / len(samples)

with gy.connect() as pool:
    outputs = {"new_vector": new_vector, "eigenvalue": eigenvalue, "done": done}
    step = pool.prepare(outputs, device="gpu")
    result = step(
        {"matrix": covariance, "vector": np.ones(200, np.float32)},
        repeat=10_000,
        carry={"new_vector": "vector"},
        until="done",
    )

print(f"eigenvalue {result['eigenvalue']:.5f} after {result.iterations} iterations")
print(f"NumPy finds {np.linalg.eigvalsh(covariance)[-1]:.5f}")
