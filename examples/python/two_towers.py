"""The same product on two GPUs, summed on the CPU.

Start a server first. Without two GPUs: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy

towers = []
for gpu in ("/device:GPU:0", "/device:GPU:1"):
    with gy.device(gpu):
        a = gy.constant([[1, 2, 3], [4, 5, 6]])
        b = gy.constant([[1, 2], [3, 4], [5, 6]])
        towers.append(a @ b)
with gy.device("/cpu:0"):
    total = gy.add_n(towers)

with gy.connect() as pool:
    result = pool.run({"sum": total})

print(result["sum"])
print(result.placement)
