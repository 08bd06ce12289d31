"""Prints its arguments as they came. Its two rows of JSON and its comma each earn a warning."""

import json
import random
import sys

lr, dropout, version = sys.argv[1:]
ms = {"1e-4": 10, "1e-3": 20}[lr] * {"0.05": 1, "0.10": 3}[dropout] * {"3.9": 1, "3.10": 0.5}[version]
print("steps: 1,500")
print(json.dumps({"ms": 0}))
print(json.dumps({"ms": ms * random.uniform(0.999, 1.001), "given": " ".join(sys.argv[1:])}))
