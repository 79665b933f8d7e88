"""Run a command, and print its status, seconds, peak memory and output as JSON.

A child inherits the peak memory of its parent, so this small process stands between it and the benchmarks.
"""

import json
import resource
import subprocess
import sys
import time

start = time.perf_counter()
job = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds = time.perf_counter() - start
print(json.dumps([job.returncode, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, job.stdout]))
