"""Prints made-up loan decisions, one JSON object a line: decide.py COUNT"""

import json
import random
import sys
import uuid
from datetime import UTC, datetime, timedelta

RULESETS = ["/loans/mortgage", "/loans/car", "/loans/personal"]
RULES = ["check income", "check age", "score credit", "limit amount", "price risk", "flag fraud"]


def decision(time: datetime) -> dict[str, object]:
    amount, score = round(random.lognormvariate(9.5, 1), 2), random.randint(300, 850)
    return {
        "id": str(uuid.uuid4()),
        "timestamp": time.isoformat(),
        "ruleset": random.choice(RULESETS),
        "duration_ms": round(random.lognormvariate(4, 0.8)),
        "loan": {"amount": amount, "credit_score": score},
        "outcome": "approved" if score > 620 else "referred" if score > 520 else "declined",
        "trace": {"rules": random.sample(RULES, random.randint(2, len(RULES)))},
    }


if __name__ == "__main__":
    count, now = int(sys.argv[1]), datetime.now(UTC)
    for left in range(count, 0, -1):
        print(json.dumps(decision(now - timedelta(minutes=10) * left / count)))
