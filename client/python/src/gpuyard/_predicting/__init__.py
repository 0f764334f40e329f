"""The parts of `Pool.predict`."""
