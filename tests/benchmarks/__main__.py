"""python -m tests.benchmarks [peer] [growth] [scale] [interfaces]"""

import importlib
import sys

SECTIONS = {
    "peer": ("peer", "compare"),
    "growth": ("peer", "growth"),
    "scale": ("scale", "report"),
    "interfaces": ("interfaces", "report"),
}

for name in sys.argv[1:] or SECTIONS:
    module, function = SECTIONS[name]
    print(f"\n## {name}\n", flush=True)
    getattr(importlib.import_module(f".{module}", __package__), function)()
