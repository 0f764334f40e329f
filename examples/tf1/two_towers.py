"""A product on each of two GPUs, summed on the CPU: TensorFlow 1, but for the Session line."""

import gpuyard as gy
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()

towers = []
for gpu in ("/gpu:0", "/gpu:1"):
    with tf.device(gpu):
        left = tf.constant([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], shape=[2, 3])
        right = tf.constant([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], shape=[3, 2])
        towers.append(tf.matmul(left, right))
with tf.device("/cpu:0"):
    total = tf.add_n(towers)

with gy.tensorflow.Session(config=tf.ConfigProto(log_device_placement=True)) as session:
    print(session.run(total))
