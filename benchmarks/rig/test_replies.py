import json

import pytest

from benchmarks.inputs import turns
from benchmarks.rig import replies
from benchmarks.rig.dialects import request
from benchmarks.rig.processes import Failure


def streamed(content="Yes.", reasoning=turns.THOUGHT, finish="stop", prompt_tokens=80, **more):
    choice = {"index": 0, "delta": {"reasoning": reasoning, "content": content, **more}, "finish_reason": finish}
    chunk = json.dumps({"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}})
    body = f"data: {chunk}\n\ndata: [DONE]\n\n".encode()
    return replies.Reply(request("chat", "Hello", least_prompt_tokens=70), [(0, body)], 0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"content": "No."}, "wrong content"),
        ({"reasoning": ""}, "wrong reasoning"),
        ({"tool_calls": [{"index": 0, "function": {"name": "search", "arguments": "{}"}}]}, "wrong calls"),
        ({"finish": None}, "wrong finish"),
        ({"prompt_tokens": 8}, "the prompt had 8 tokens"),
    ],
)
def test_a_wrong_reply_fails_the_check(fault, message):
    turn = turns.answer("Yes.")
    replies.check(streamed(), turn)
    with pytest.raises(Failure, match=message):
        replies.check(streamed(**fault), turn)
