"""The checker catches each planted bug, under the promise that it breaks."""

import pytest

from simulation.bugs import BUGS
from simulation.checker import check
from simulation.cluster import Cluster

# Any change to the product reshuffles the seeds, so each bug is searched for anew.
MOST_SEEDS = 1500


def broken_promises(seed):
    return {each.promise for each in check(Cluster(seed).run())}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug = BUGS[name]
    with bug.planted():
        seed = next((s for s in range(MOST_SEEDS) if bug.promise in broken_promises(s)), None)
    assert seed is not None
    assert broken_promises(seed) == set(), "It must be the bug that fails this seed."
