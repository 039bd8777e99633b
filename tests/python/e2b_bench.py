"""For each line of its input, prints the seconds from `create` to the end of a first command, and the sandbox's id."""

import sys
import time

from e2b import Sandbox

for _ in sys.stdin:
    began = time.perf_counter()
    sandbox = Sandbox.create()
    sandbox.commands.run("true")
    print(time.perf_counter() - began, sandbox.sandbox_id, flush=True)
