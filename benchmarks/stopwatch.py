"""Run a spinloom command, and write its peak memory and whether it compiled a kernel to the file that comes first.

The memory is read from /proc, since the peak that `getrusage` gives includes that of the parent process.
"""

import json
import re
import runpy
import sys
from pathlib import Path


def peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def has_compiled():
    modules = [module for name, module in sys.modules.items() if name.startswith("spinloom")]
    kernels = [each for module in modules for each in vars(module).values() if type(each).__name__ == "CPUDispatcher"]
    return any(kernel.stats.cache_misses for kernel in kernels)


report = Path(sys.argv.pop(1))
try:
    runpy.run_module("spinloom", run_name="__main__")
finally:
    report.write_text(json.dumps([peak_memory(), has_compiled()]))
