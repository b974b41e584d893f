"""Reduces an embedding to integers from -127 to 127. The scale is each vector's own, which a cosine ignores."""

import json
import sys


def to_int8(vector: list[float]) -> list[int]:
    largest = max(map(abs, vector)) or 1.0
    return [round(127 * number / largest) for number in vector]


for line in sys.stdin:
    request = json.loads(line)
    embedding = request["row"]["embedding"]
    print(json.dumps({"id": request["id"], "value": embedding and to_int8(embedding)}))
