"""Shows the protocol of a backfill's programs. It knows nothing of biometrics: its template is a checksum."""

import base64
import hashlib
import json
import sys


def extract(image: bytes) -> tuple[bytes, int]:
    """The template, and the image's quality from 0 to 100."""
    return hashlib.sha256(image).digest(), min(len(set(image)), 100)


def simplify(template: bytes) -> bytes:
    return template[:8]


def answer(row: dict[str, str]) -> dict[str, str | int]:
    if "image" in row:
        template, quality = extract(base64.b64decode(row["image"]))
        return {"template": base64.b64encode(template).decode(), "quality": quality}
    return {"template": base64.b64encode(simplify(base64.b64decode(row["template"]))).decode()}


for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "value": answer(request["row"])}))
