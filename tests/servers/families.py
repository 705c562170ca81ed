"""Model families for puppets: the vocabulary, template and markers of each, and how it writes a reply."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.servers.llama_source import llama_source, published_template


@dataclass(frozen=True, kw_only=True)
class Family:
    vocabulary: str
    """Names a vocabulary in llama.cpp's source. GPT-2's stands in where the family's own is not there."""
    template_name: str
    """Names a published template in llama.cpp's source."""
    bos: str | None = None
    """The token that the tokenizer adds to every prompt."""
    eos: str
    eom: str | None = None
    """The token that ends a call, where the server cannot tell it by its text."""
    control: str = ""
    """Control tokens to add to the vocabulary, separated by spaces. The server prints none unless asked."""
    user_defined: str = ""
    """Markers to add that are single tokens, but always printed."""
    before_reasoning: tuple[str, ...] = ()
    after_reasoning: tuple[str, ...] = ()
    before_text: tuple[str, ...] = ()
    call: Callable[[str, dict], list[str]]
    """Returns the pieces of a call, from its name and arguments, up to and including the end token."""

    @property
    def vocabulary_file(self):
        return llama_source() / f"models/ggml-vocab-{self.vocabulary}.gguf"

    @property
    def template(self):
        return published_template(self.template_name)

    def script(self, *, reasoning=(), text=(), call=None):
        """The pieces of one reply. `call` is a name and arguments. A family that cannot reason does not."""
        pieces = []
        if reasoning and self.after_reasoning:
            pieces += [*self.before_reasoning, *reasoning, *self.after_reasoning]
        if text:
            pieces += [*self.before_text, *text]
        return pieces + (self.call(*call) if call else [self.eos])


def qwen_call(name, arguments):
    rest = f', "arguments": {json.dumps(arguments)}}}\n'
    return ["<tool_call>", '\n{"name": "', f'{name}"', rest, "</tool_call>", "<|im_end|>"]


def qwen_xml_call(name, arguments):
    pairs = [f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()]
    opening = ["<tool_call>", "\n<function=", f"{name}>\n"]
    return [*opening, *pairs, "</function>\n", "</tool_call>", "<|im_end|>"]


def harmony_call(name, arguments):
    header = [
        "<|channel|>",
        "commentary",
        " to=functions.",
        f"{name} ",
        "<|constrain|>",
        "json",
        "<|message|>",
    ]
    return [*header, json.dumps(arguments), "<|call|>"]


def gemma_call(name, arguments):
    pairs = []
    for key, value in arguments.items():
        pairs.append(f",{key}:" if pairs else f"{key}:")
        pairs += ['<|"|>', value, '<|"|>'] if isinstance(value, str) else [json.dumps(value)]
    return ["<|tool_call>", "call:", f"{name}{{", *pairs, "}", "<tool_call|>", "<|tool_response>"]


def llama_call(name, arguments):
    return ['{"name": "', f'{name}"', f', "parameters": {json.dumps(arguments)}}}', "<|eot_id|>"]


def mistral_call(name, arguments):
    call_id = ["[CALL_ID]", "a1b2c3d4e"]
    return ["[TOOL_CALLS]", name, *call_id, "[ARGS]", json.dumps(arguments), "</s>"]


def glm_call(name, arguments):
    pairs = [f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in arguments.items()]
    return ["<tool_call>", name, *pairs, "</tool_call>", "<|observation|>"]


QWEN_MARKERS = "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>"

FAMILIES = {
    "qwen": Family(
        vocabulary="qwen2",
        template_name="Qwen-Qwen3-0.6B",
        eos="<|im_end|>",
        user_defined=QWEN_MARKERS,
        before_reasoning=("<think>",),
        after_reasoning=("</think>",),
        call=qwen_call,
    ),
    "qwen3.5": Family(
        vocabulary="qwen35",
        template_name="Qwen3.5-4B",
        eos="<|im_end|>",
        user_defined=QWEN_MARKERS,
        after_reasoning=("</think>",),
        call=qwen_xml_call,
    ),
    "gpt-oss": Family(
        vocabulary="gpt-2",
        template_name="openai-gpt-oss-120b",
        eos="<|return|>",
        control="<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|> <|return|>",
        before_reasoning=("<|channel|>", "analysis", "<|message|>"),
        # The role is in two pieces, since the prompt ends in the whole word.
        after_reasoning=("<|end|>", "<|start|>", "assis", "tant"),
        before_text=("<|channel|>", "final", "<|message|>"),
        call=harmony_call,
    ),
    "gemma": Family(
        vocabulary="gemma-4",
        template_name="google-gemma-4-31B-it",
        bos="<bos>",
        eos="<turn|>",
        before_reasoning=("<|channel>", "thought\n"),
        after_reasoning=("<channel|>",),
        call=gemma_call,
    ),
    "llama": Family(
        vocabulary="llama-bpe",
        template_name="meta-llama-Llama-3.1-8B-Instruct",
        bos="<|begin_of_text|>",
        eos="<|eot_id|>",
        control="<|eom_id|> <|python_tag|>",
        call=llama_call,
    ),
    "mistral": Family(
        vocabulary="gpt-2",
        template_name="Mistral-Small-3.2-24B-Instruct-2506",
        bos="<s>",
        eos="</s>",
        control="<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS]"
        " [/AVAILABLE_TOOLS] [TOOL_CALLS] [CALL_ID] [ARGS] [TOOL_RESULTS] [TOOL_CONTENT] [/TOOL_RESULTS]",
        call=mistral_call,
    ),
    "glm": Family(
        vocabulary="gpt-2",
        template_name="GLM-4.7-Flash",
        eos="<|user|>",
        eom="<|observation|>",
        control="[gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|>",
        user_defined=f"{QWEN_MARKERS} <arg_key> </arg_key> <arg_value> </arg_value>",
        after_reasoning=("</think>",),
        call=glm_call,
    ),
}
