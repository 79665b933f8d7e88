"""Time spinloom beside its peers and print Markdown tables. Exits with 1 if a target is missed or answers differ.

    python benchmarks/run.py              everything
    python benchmarks/run.py step heat    some of it

Each peer is installed on first use, under benchmarks/.envs/. The machine should be otherwise idle.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import breadth
import ground_states
import networks
import own_network
import thermal
from harness import CORES, table_head


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help="step, dense, torch, scaling, heisenberg, tfi, heat, mnist, dynamics, breadth"
    )
    parser.add_argument("--network", type=Path, help="a trained ONNX model for `mnist`, instead of random weights")
    parser.add_argument("--images", type=Path, help="its inputs (.npy), instead of random strokes")
    options = parser.parse_args()
    comparisons = {
        "step": ground_states.ring_steps,
        "dense": ground_states.dense_step,
        "torch": own_network.steps,
        "scaling": ground_states.scaling,
        **{name: partial(ground_states.time_to_energy, name) for name in ground_states.PROBLEMS},
        "heat": thermal.specific_heat,
        "mnist": partial(networks.mnist, options.network, options.images),
        "dynamics": networks.dynamics,
    }
    names = options.names or [*comparisons, "breadth"]
    for name in set(names) - {*comparisons, "breadth"}:
        parser.error(f"there is no benchmark called {name}")

    print(f"On {CORES} cores.\n")
    verdicts = set()
    if names != ["breadth"]:
        print(table_head("Work", "spinloom", "Against", "Its time", "Ratio", "Target", "Verdict", "Same answer"))
    for name in filter(comparisons.get, names):
        for row in comparisons[name]():
            print(row, flush=True)
            verdicts.add(row.verdict)
    if "breadth" in names:
        breadth.report()
    sys.exit(1 if verdicts - {"met"} else 0)


if __name__ == "__main__":
    main()
