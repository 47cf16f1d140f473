"""The three provider protocols, from the provider's side."""

import json
from dataclasses import dataclass, field

SIGNATURE = "c2lnbmVk"


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    # Each call is an id, a tool's name, and its arguments as JSON.
    calls: list = field(default_factory=list)
    input_tokens: int = 100


def stream(protocol, reply):
    """Returns the whole body of a streamed response."""
    if protocol == "chat_completions":
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chat_chunks(reply)) + "data: [DONE]\n\n"
    events = responses_events(reply) if protocol == "responses" else messages_events(reply)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def chat_chunks(reply):
    deltas = [{"role": "assistant"}]
    if reply.reasoning:
        deltas.append({"reasoning_content": reply.reasoning})
    if reply.text:
        deltas.append({"content": reply.text})
    for index, (call_id, name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": arguments}
        deltas.append(
            {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}
        )
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta}]}
    yield {"choices": [{"delta": {}, "finish_reason": "tool_calls" if reply.calls else "stop"}]}
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": 7}
    yield {"choices": [], "usage": {**usage, "prompt_tokens_details": {"cached_tokens": 60}}}


def responses_events(reply):
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    for call_id, name, arguments in reply.calls:
        items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": reply.input_tokens, "output_tokens": 7}
    yield {"type": "response.completed", "response": {"status": "completed", "output": items, "usage": usage}}


def messages_events(reply):
    blocks = []
    if reply.reasoning:
        thinking = {"type": "thinking_delta", "thinking": reply.reasoning}
        signature = {"type": "signature_delta", "signature": SIGNATURE}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [thinking, signature]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]))
    for call_id, name, arguments in reply.calls:
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": arguments}]))
    yield {"type": "message_start", "message": {"usage": {"input_tokens": reply.input_tokens}}}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}
