"""python -m tests.benchmarks [SECTION ...]"""

import importlib
import sys

SECTIONS = {
    "sockets": ("sockets", "report"),
    "peer": ("peer", "compare"),
    "growth": ("growth", "report"),
    "fairness": ("fairness", "report"),
    "scale": ("scale", "report"),
    "interfaces": ("interfaces", "report"),
}

for name in sys.argv[1:] or SECTIONS:
    module, function = SECTIONS[name]
    print(f"\n## {name}\n", flush=True)
    getattr(importlib.import_module(f".{module}", __package__), function)()
