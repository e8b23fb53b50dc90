"""python -m tests.benchmarks [SECTION ...]"""

import importlib
import sys

SECTIONS = """path sockets peer growth fairness scale interfaces seams streaming relay
blocking_relay data_stream batch batch_load files view notebook exploring"""

for name in sys.argv[1:] or SECTIONS.split():
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f".{name}", __package__).report()
