"""Turns TensorFlow graphs into nodes, for `gy.tensorflow` and `gy.keras`."""
