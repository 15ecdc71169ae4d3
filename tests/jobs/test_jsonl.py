import asyncio

from hypothesis import given
from hypothesis import strategies as st

from gateway.core import bounds
from gateway.jobs.jsonl import lines_in


def read(*parts):
    async def source():
        for part in parts:
            yield part

    async def run():
        return [(line.number, line.text) async for line in lines_in(source())]

    return asyncio.run(run())


@given(
    st.lists(st.sampled_from([b"", b" ", b"{}", "é\u2028".encode()])),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 9),
)
def test_lines_do_not_depend_on_their_ends_or_on_where_parts_are_cut(lines, end, size):
    content = b"\xef\xbb\xbf" + end.join(lines)
    parts = [content[start : start + size] for start in range(0, len(content), size)]
    assert read(*parts) == [(number, text) for number, text in enumerate(lines, 1) if text.strip()]


def test_a_line_that_is_too_long_is_not_kept_whole(monkeypatch):
    monkeypatch.setattr(bounds, "BODY_BYTES", 10)
    assert read(*[b"x" * 8] * 100, b"\n{}") == [(1, b"x" * 16), (2, b"{}")]
