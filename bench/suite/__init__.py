"""The parts of the benchmark. Only `inputs` and `peers`, which run as programs, need more than Python itself."""
