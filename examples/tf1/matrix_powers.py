"""A^11 + B^11 on two GPUs: TensorFlow 1, but for the Session line. Usage: matrix_powers.py [N]"""

import sys

import gpuyard as gy
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
size = int(sys.argv[1]) if sys.argv[1:] else 1024
random = np.random.default_rng(0)

feeds, powers = {}, []
for gpu in ("/gpu:0", "/gpu:1"):
    with tf.device(gpu):
        power = matrix = tf.placeholder(tf.float32, [size, size])
        for _ in range(10):
            power = tf.matmul(matrix, power)
    feeds[matrix] = random.random((size, size), dtype=np.float32)
    powers.append(power)
with tf.device("/cpu:0"):
    total = tf.add_n(powers)

with gy.tensorflow.Session(config=tf.ConfigProto(log_device_placement=True)) as session:
    print(session.run(total, feeds)[0, 0])
