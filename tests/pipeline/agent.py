"""A template that keeps reasoning only since the last user turn, and the turns of an agent that uses it."""

import json

TEMPLATE = """\
{%- set ns = namespace(asked=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set ns.asked = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>system\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.reasoning_content and loop.index0 > ns.asked %}
        {{- '<think>\n' + m.reasoning_content.strip() + '\n</think>\n\n' }}
    {%- endif %}
    {{- m.content or '' }}
    {%- for call in m.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""

CHATS = "/v1/chat/completions"
FUNCTION = {"name": "write", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
REASONING = "The file is missing."
THINK = f"<think>\n{REASONING}\n</think>\n\n"
ASK = {"role": "user", "content": "Write it."}


def written_call(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'write', 'arguments': arguments})}\n</tool_call>"


def call_and_result(call_id, arguments, **fields):
    call = {"id": call_id, "type": "function", "function": {"name": "write", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Written."}
    return [{"role": "assistant", "tool_calls": [call], **fields}, result]


def chat(*messages, **fields):
    return {"model": "m", "messages": [*messages], "tools": TOOLS, **fields}
