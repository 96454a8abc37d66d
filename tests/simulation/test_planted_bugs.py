"""The checker catches each planted bug, under the promise that it breaks."""

import pytest

from simulation.bugs import BUGS
from simulation.checker import check
from simulation.cluster import Cluster

# Any change to the product reshuffles the seeds, so each bug is searched for anew.
MOST_SEEDS = 1000


def broken_promises(bug, seed):
    return {each.promise for each in check(Cluster(seed).run(bug.shows_under))}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug = BUGS[name]
    with bug.planted():
        seed = next((s for s in range(MOST_SEEDS) if bug.promise in broken_promises(bug, s)), None)
    assert seed is not None
    assert broken_promises(bug, seed) == set(), "It must be the bug that fails this seed."
