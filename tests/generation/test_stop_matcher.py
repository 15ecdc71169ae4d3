from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.events import Kind, Text
from gateway.generation.stop_matcher import StopMatcher

WORDS = st.text("ab\u4e2d", min_size=1, max_size=5)


@settings(max_examples=500)
@given(st.lists(WORDS, min_size=1, max_size=4), st.lists(WORDS, max_size=8))
def test_all_is_shown_at_once_but_a_stop_string_or_its_start(stops, pieces):
    matcher, written, shown = StopMatcher(stops), "", ""
    for piece in pieces:
        written += piece
        released = matcher.take(Text(Kind.ANSWER, piece))
        shown += released.text if released else ""
        if found := [(written.find(stop), stop) for stop in stops if stop in written]:
            assert (len(shown), matcher.matched) == min(found)
            assert written.startswith(shown)
            return
        safe = min(at for at in range(len(written) + 1) if any(stop.startswith(written[at:]) for stop in stops))
        assert (shown, matcher.matched) == (written[:safe], None)
    rest = matcher.flush()
    assert shown + (rest.text if rest else "") == written
