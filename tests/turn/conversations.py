"""Clients that send each reply back, with a result for each call or else a new question."""

from harness.harmony import tool

FUNCTION = tool()["function"]


class Chat:
    """Goes on with a Chat conversation, as a client that answers every call."""

    def __init__(self, gateway, keeps_reasoning=True, **fields):
        self.gateway, self.keeps_reasoning, self.fields = gateway, keeps_reasoning, fields
        self.history = [{"role": "user", "content": "Weather?"}]

    def turn(self):
        reply = self.gateway.post(messages=self.history, tools=[tool()], **self.fields).raise_for_status().json()
        message = reply["choices"][0]["message"]
        results = [{"role": "tool", "tool_call_id": c["id"], "content": "sun"} for c in message.get("tool_calls", ())]
        self.history += [message if self.keeps_reasoning else message | {"reasoning": None}]
        self.history += results or [{"role": "user", "content": "And now?"}]


class Responses:
    """Does the same through Responses."""

    def __init__(self, gateway, is_stored=False, **fields):
        self.gateway, self.is_stored = gateway, is_stored
        self.fields = {"tools": [{"type": "function", **FUNCTION}], "store": is_stored, **fields}
        self.history = [{"role": "user", "content": "Weather?"}]

    def turn(self):
        reply = self.gateway.responses("POST", "", input=self.history, **self.fields)
        calls = [item for item in reply["output"] if "call_id" in item]
        new = [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "sun"} for c in calls]
        new = new or [{"role": "user", "content": "And now?"}]
        self.history = new if self.is_stored else [*self.history, *reply["output"], *new]
        self.fields |= {"previous_response_id": reply["id"]} if self.is_stored else {}


class Messages:
    """Does the same through Messages."""

    def __init__(self, gateway, **fields):
        self.gateway = gateway
        self.fields = {"tools": [{"name": "get_weather", "input_schema": FUNCTION["parameters"]}], **fields}
        self.history = [{"role": "user", "content": "Weather?"}]

    def turn(self):
        body = {"model": "gpt-oss-20b", "max_tokens": 2000, "messages": self.history, **self.fields}
        blocks = self.gateway.http.post("/v1/messages", json=body).raise_for_status().json()["content"]
        results = [{"type": "tool_result", "tool_use_id": b["id"], "content": "sun"} for b in blocks if "id" in b]
        self.history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results or "And now?"}]
