"""MCP calls that wait for the client's approval.

A request for approval is signed in its id, so nothing need be stored until it is granted, and a client can approve only
what the model really asked for under the same key.
"""

import hmac
import re
import time
from collections.abc import Collection, Sequence

import msgspec

from gateway.api.responses.shapes.base import of_type
from gateway.api.responses.shapes.items import (
    AnyItem,
    ApprovalRequest,
    ApprovalResponse,
    McpCall,
    Message,
    ReasoningItem,
)
from gateway.api.responses.tools.hosted import mcp_name
from gateway.api.responses.tools.toolset import Toolset
from gateway.core.conversation import ApprovedCall
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.object_ids import CALL_ID_DIGITS
from gateway.store.encryption import Cipher

_VALID_DAYS = 30
# The call's id, the second at which the request expires, and the signature.
_ID = re.compile(rf"mcpr_({CALL_ID_DIGITS})_([0-9a-f]{{9}})([0-9a-f]{{16}})")


def signed(request: ApprovalRequest, call_id: str, cipher: Cipher, owner: str) -> ApprovalRequest:
    start = f"{call_id.replace('call', 'mcpr', 1)}_{int(time.time()) + _VALID_DAYS * 86400:09x}"
    return msgspec.structs.replace(request, id=start + _signatures(start, request, cipher, owner)[0])


def _signatures(start_of_id: str, request: ApprovalRequest, cipher: Cipher, owner: str) -> list[str]:
    call = msgspec.json.encode([start_of_id, request.server_label, request.name, request.arguments]).decode()
    return [digest[:8].hex() for digest in cipher.derive("approval", owner, call)]


def calls_to_run(items: Sequence[AnyItem], toolset: Toolset, cipher: Cipher, owner: str) -> dict[str, ApprovedCall]:
    """Returns the calls that were approved since the model last spoke, by the ids of their requests.

    An approval that can't be honoured is refused while it ends the history. Once the user has written on, its call is
    only left undone, so that the thread lives.
    """
    if not of_type(items, ApprovalResponse):
        return {}
    fresh: dict[str, ApprovalResponse] = {}
    # Those that no user message follows.
    last: set[str] = set()
    requests: dict[str | None, ApprovalRequest] = {}
    for item in items:
        match item:
            case ApprovalRequest():
                requests[item.id] = item
            case ApprovalResponse():
                fresh[item.approval_request_id] = item
                last.add(item.approval_request_id)
            case McpCall(status=None | "completed" | "failed"):
                fresh.pop(item.approval_request_id or "", None)
            case Message(role="user"):
                last.clear()
            case Message(role="assistant") | ReasoningItem():
                fresh.clear()
    calls = {}
    for request_id, response in fresh.items():
        try:
            if request_id not in requests:
                raise _refusal(request_id, "is not in the input, nor in what the input continues")
            if response.approve:
                calls[request_id] = _checked(requests[request_id], toolset, cipher, owner)
        except GatewayError:
            if request_id in last:
                raise
    return calls


def _checked(request: ApprovalRequest, toolset: Toolset, cipher: Cipher, owner: str) -> ApprovedCall:
    request_id = request.id or ""
    parts = _ID.fullmatch(request_id)
    expected = _signatures(request_id[: parts.start(3)], request, cipher, owner) if parts else []
    if not parts or not any(hmac.compare_digest(parts[3], signature) for signature in expected):
        raise _refusal(request_id, "was changed, or was not made by this gateway for this key")
    if (expires_at := int(parts[2], 16)) < time.time():
        raise _refusal(request_id, f"is more than {_VALID_DAYS} days old")
    toolset.check_server(request.server_label, "input")
    tool = toolset.hosted_tool(mcp_name(request.server_label, request.name))
    if tool is None:
        raise _refusal(request_id, f"is for {request.name!r} on {request.server_label!r}, which 'tools' does not allow")
    return ApprovedCall(f"call_{parts[1]}", tool, request.arguments, expires_at)


def _refusal(request_id: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"The approval request {request_id[:100]!r} {problem}.", param="input")


def calls_not_run(items: Sequence[AnyItem], running: Collection[str]) -> dict[str | None, McpCall]:
    """Returns a failed call that tells the model why, for each request that has no call and gets none now."""
    requests = of_type(items, ApprovalRequest)
    if not requests:
        return {}
    called = {item.approval_request_id for item in of_type(items, McpCall)}.union(running)
    responses = {item.approval_request_id: item for item in of_type(items, ApprovalResponse)}
    return {
        request.id: McpCall(
            "mcp_call",
            request.server_label,
            request.name,
            request.arguments,
            error=_why_not(responses.get(request.id or "")),
            id=request.id,
        )
        for request in requests
        if request.id not in called
    }


def _why_not(response: ApprovalResponse | None) -> str:
    if response is None:
        return "This call was not run: the user has not approved it."
    if response.approve:
        return "The user approved this call, but there is no record that it ran."
    return f"This call was not run: the user declined it. {response.reason or ''}".rstrip()
