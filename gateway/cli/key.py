"""`harmony-gateway key`: the config table of a named key."""

import json

from gateway.config.tables import digest_of
from gateway.http.keys import owner_of_unnamed


def key_table(name: str, key: str, *, was_unnamed: bool) -> str:
    # A JSON string is a TOML string too. The file that this is appended to may not end in a line break.
    lines = ["", f"[keys.{json.dumps(name, ensure_ascii=False)}]", f'key_sha256 = "{digest_of(key.encode())}"']
    return "\n".join([*lines, f'owner = "{owner_of_unnamed(key)}"'] if was_unnamed else lines)
