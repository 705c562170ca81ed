"""Scripted servers that hold published templates, and what their models write."""

from dataclasses import dataclass

from chatshim.markers import MARKER
from tests.templates.published import published


@dataclass(frozen=True)
class Family:
    eos: str
    call: str
    """One call of `tide`, for PORT."""
    between: str | None = "\n"
    calls: str = "{}"
    answer: str = "{}"
    reasoning: str = ""
    """All that the model writes round its thoughts."""
    tokens: tuple[str, ...] = ()

    def calling(self, *ports):
        return self.calls.format((self.between or "").join(self.call.replace("PORT", port) for port in ports))


GENERIC = '<tool_call>[{"name": "tide", "arguments": {"port": "PORT"}}]</tool_call>'
HERMES = '<tool_call>\n{"name": "tide", "arguments": {"port": "PORT"}}\n</tool_call>'
TAGGED = "<tool_call>\n<function=tide>\n<parameter=port>\nPORT\n</parameter>\n</function>\n</tool_call>"
THINK, OPENED = "<think>\n{}\n</think>\n\n", "{}\n</think>\n\n"
THINK_TOKENS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
HARMONY = "<|channel|>commentary to=functions.tide <|constrain|>json<|message|>"

FAMILIES = {
    "smollm-2": Family("<|im_end|>", GENERIC),
    "qwen-3": Family("<|im_end|>", HERMES, reasoning=THINK, tokens=THINK_TOKENS),
    "qwen-3.5": Family("<|im_end|>", TAGGED, reasoning=OPENED, tokens=THINK_TOKENS),
    "llama-3.1": Family(
        "<|eot_id|>",
        '{"name": "tide", "parameters": {"port": "PORT"}}',
        between=None,
        calls="<|python_tag|>{}<|eom_id|>",
        tokens=("<|python_tag|>", "<|eom_id|>", "<|start_header_id|>", "<|end_header_id|>"),
    ),
    "devstral-small-2507": Family(
        "</s>", '[TOOL_CALLS]tide[ARGS]{"port": "PORT"}', "", tokens=("[TOOL_CALLS]", "[ARGS]")
    ),
    "glm-4.6": Family(
        "<|endoftext|>",
        "<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>PORT</arg_value>\n</tool_call>",
        calls="{}<|observation|>",
        reasoning="\n<think>{}</think>\n",
        tokens=(*THINK_TOKENS, "<|observation|>", "<|user|>", "<|assistant|>"),
    ),
    "gemma-4": Family(
        "<turn|>",
        '<|tool_call>call:tide{port:<|"|>PORT<|"|>}<tool_call|>',
        "",
        calls="{}<|tool_response>",
        tokens=("<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>", "<|turn>"),
    ),
    "gpt-oss": Family(
        "<|return|>",
        HARMONY + '{"port": "PORT"}',
        between=None,
        calls="{}<|call|>",
        answer="<|channel|>final<|message|>{}",
        reasoning="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        tokens=(*MARKER.findall(HARMONY), "<|call|>", "<|end|>", "<|start|>"),
    ),
}
THINKERS = [name for name, family in FAMILIES.items() if family.reasoning]


def serve(fake, name, kind="llama"):
    template, family = published(name), FAMILIES[name]
    return fake(
        kind,
        template=template.source,
        special_tokens=family.tokens,
        bos_token=template.special_tokens.get("bos_token") or None,
        eos_token=family.eos,
    )
