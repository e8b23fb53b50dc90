"""python -m tests.benchmarks [SECTION ...]"""

import importlib
import sys

SECTIONS = "sockets peer growth fairness scale interfaces blocking relay batch notebook".split()  # noqa: SIM905

for name in sys.argv[1:] or SECTIONS:
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f".{name}", __package__).report()
