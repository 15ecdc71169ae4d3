from hypothesis import given
from hypothesis import strategies as st

from gateway.core.token_ids import PackedIds
from gateway.turn.warming import prefixes

# Some are spelled as the start of others.
IDS = st.lists(st.sampled_from([1, 12, 123, 2]), min_size=1, max_size=6)


@given(IDS, IDS)
def test_only_whole_ids_are_shared(one, other):
    shared = max(count for count in range(min(len(one), len(other)) + 1) if one[:count] == other[:count])
    assert prefixes.shared_tokens(PackedIds.of(one), PackedIds.of(other)) == shared


@given(IDS, st.integers(1, 8))
def test_cutting_packed_ids_is_cutting_the_list(ids, count):
    expected = PackedIds.of(ids[:count])
    assert prefixes.first_tokens(PackedIds.of(ids), count) == expected
    assert prefixes.head(PackedIds.of(ids), len(expected.listing)) == expected
