"""How often readiness is wrong, in seeded simulations with the spread that was measured on Granite.

python -m benchmarks.false_passes [RUNS]
"""

import sys

from benchmarks.harness import show
from tokext_assets.evaluation.abilities.findings import SCORE
from tokext_assets_tests.evaluation.test_sequential import GRANITE, outcomes


def main(runs: int = 300) -> None:
    rows = []
    for test in GRANITE:
        evenly, in_few = (outcomes([test], runs, True, few)[0]["ready"] for few in (False, True))
        rows.append({"just outside in": f"{test.task} {test.measure}", "passes": f"{evenly:.1%}"})
        rows[-1]["if a few items hold all the loss"] = f"{in_few:.1%}"
    show(rows)
    rows = []
    for title, factor in (("as Q8_0 does", 1), ("half as much again", 1.5)):
        tests = [each._replace(spread=factor * each.spread) if each.measure == SCORE else each for each in GRANITE]
        found, items = outcomes(tests, runs)
        rows.append(
            {"as good, and differs": title}
            | {name: f"{found[name]:.1%}" for name in ("ready", "unknown", "needs_training")}
        )
        rows[-1]["median items of the slowest test"] = items
    show(rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
