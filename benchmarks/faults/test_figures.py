from collections import Counter

import pytest

from benchmarks.faults.figures import FAULTS, Figures


@pytest.mark.parametrize(("megabytes", "breaches"), [([200, 230, 204], []), ([200, 215], ["memory grew"])])
def test_memory_that_stays_up_is_a_breach(megabytes, breaches):
    assert Figures(faults=Counter(FAULTS), failovers=1, megabytes_by_round=megabytes).breaches() == breaches
