"""The syntaxes of tool calls, reasoning and answers that published models use, by family."""

from dataclasses import replace

from chatshim.parsers.syntax import CallSyntax, Code, ReasoningSyntax, Tags, ToolFamily, Wrapper

_OBJECT = '{"name": "$name", "arguments": $arguments}'
_TAGGED_JSON = CallSyntax(f"<tool_call>\n{_OBJECT}\n</tool_call>", between="\n")
_MISTRAL_LIST = CallSyntax(_OBJECT, "[TOOL_CALLS][", ", ", "]")
_MISTRAL = CallSyntax("[TOOL_CALLS]$name[ARGS]$arguments")
_MISTRAL_ID = CallSyntax("[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$arguments")
_FUNCTION_TAG = CallSyntax("<function=$name>$arguments</function>")
_PYTHON_LIST = CallSyntax("$name$arguments", "[", ", ", "]", Code(), bare=True)
_DEEPSEEK = CallSyntax(
    "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
    before="<｜tool▁calls▁begin｜>",
    after="<｜tool▁calls▁end｜>",
)
_DEEPSEEK_FENCED = replace(
    _DEEPSEEK,
    call="<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",
    between="\n",
)


def _listed(opener: str, closer: str = "", item: str = _OBJECT) -> CallSyntax:
    return CallSyntax(item, f"{opener}[", ", ", f"]{closer}")


def _function_tags(tag: str, padding: str) -> CallSyntax:
    return CallSyntax(
        f"<{tag}>\n<function=$name>\n$arguments</function>\n</{tag}>",
        between="\n",
        arguments=Tags(f"<parameter=$key>{padding}$value{padding}</parameter>\n"),
    )


def _invoke_tags(section: str, prefix: str = "", attribute: str = "") -> CallSyntax:
    return CallSyntax(
        f'<{prefix}invoke name="$name">\n$arguments</{prefix}invoke>',
        f"<{prefix}{section}>\n",
        "\n",
        f"\n</{prefix}{section}>",
        Tags(f'<{prefix}parameter name="$key"{attribute}>$value</{prefix}parameter>\n'),
    )


def _dsml(section: str) -> CallSyntax:
    return _invoke_tags(section, "｜DSML｜", ' string="$is_string"')


HARMONY_CALLS = ToolFamily(
    CallSyntax(
        "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$arguments", between=None
    ),
    (CallSyntax(" to=functions.$name<|channel|>commentary json<|message|>$arguments", bare=True),),
    stops=("<|call|>",),
)
HARMONY_REASONING = ReasoningSyntax(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant",
    turn_opener="<|start|>",
    stops=("<|return|>", "<|call|>"),
)

TOOL_FAMILIES = {
    # The name inside JSON
    "hermes": ToolFamily(_TAGGED_JSON),
    "generic": ToolFamily(_listed("<tool_call>", "</tool_call>"), (_TAGGED_JSON,)),
    "mistral-nemo": ToolFamily(
        _MISTRAL_LIST, (replace(_MISTRAL_LIST, call=_OBJECT[:-1] + ', "id": "$id"}'), _MISTRAL_ID)
    ),
    "nemotron": ToolFamily(_listed("<TOOLCALL>", "</TOOLCALL>")),
    "jamba": ToolFamily(_listed("<tool_calls>", "</tool_calls>")),
    "granite": ToolFamily(_listed("<|tool_call|>"), (_TAGGED_JSON,)),
    "firefunction": ToolFamily(_listed(" functools")),
    "gigachat": ToolFamily(CallSyntax(f"<|function_call|>{_OBJECT}")),
    "llama": ToolFamily(
        CallSyntax('{"name": "$name", "parameters": $arguments}', bare=True),
        (_PYTHON_LIST, _FUNCTION_TAG),
        ignored=("<|python_tag|>", "<|python_start|>", "<|python_end|>"),
        stops=("<|eom_id|>", "<|eom|>"),
    ),
    "command-r": ToolFamily(
        CallSyntax(
            '{\n        "tool_name": "$name",\n        "parameters": $arguments\n    }',
            "Action: ```json\n[\n    ",
            ",\n    ",
            "\n]\n```",
        )
    ),
    "cohere": ToolFamily(
        CallSyntax(
            '{"tool_call_id": "$index", "tool_name": "$name", "parameters": $arguments}',
            "<|START_ACTION|>[\n    ",
            ",\n    ",
            "\n]<|END_ACTION|>",
        )
    ),
    "apertus": ToolFamily(
        _listed("<|tools_prefix|>", item='{"$name": $arguments}'), stops=("<|tools_suffix|>",)
    ),
    # The name before JSON
    "mistral": ToolFamily(_MISTRAL, (_MISTRAL_ID, _MISTRAL_LIST)),
    "mistral-ids": ToolFamily(_MISTRAL_ID, (_MISTRAL_LIST,)),
    "deepseek-r1": ToolFamily(_DEEPSEEK_FENCED, (_DEEPSEEK,)),
    "deepseek-v3.1": ToolFamily(_DEEPSEEK, (_DEEPSEEK_FENCED,)),
    "kimi": ToolFamily(
        CallSyntax(
            "<|tool_call_begin|>functions.$name:$index<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
            before="<|tool_calls_section_begin|>",
            after="<|tool_calls_section_end|>",
        )
    ),
    "solar": ToolFamily(
        CallSyntax(
            "<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>$arguments<|tool_call:end|>",
            before="<|tool_calls|>",
        ),
        stops=("<|calls|>",),
    ),
    "functionary-v3.1": ToolFamily(_FUNCTION_TAG, ignored=("<|python_tag|>",), stops=("<|eom_id|>",)),
    "functionary-v3.2": ToolFamily(
        CallSyntax("$name\n$arguments", between=">>>", bare=True), (CallSyntax(">>>$name\n$arguments"),)
    ),
    # Tagged raw values
    "qwen-coder": ToolFamily(_function_tags("tool_call", "\n"), (_TAGGED_JSON,)),
    "seed": ToolFamily(_function_tags("seed:tool_call", "")),
    "glm": ToolFamily(
        CallSyntax(
            "<tool_call>$name\n$arguments</tool_call>",
            between="\n",
            arguments=Tags("<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n"),
        ),
        (_TAGGED_JSON,),
        stops=("<|observation|>",),
    ),
    "minimax": ToolFamily(_invoke_tags("minimax:tool_call")),
    "deepseek-v3.2": ToolFamily(_dsml("function_calls"), (_dsml("tool_calls"),)),
    "deepseek-v4": ToolFamily(_dsml("tool_calls"), (_dsml("function_calls"),)),
    # Code
    "pythonic": ToolFamily(_PYTHON_LIST),
    "lfm": ToolFamily(
        CallSyntax("$name$arguments", "<|tool_call_start|>[", ", ", "]<|tool_call_end|>", Code()),
        (_listed("<|tool_call_start|>", "<|tool_call_end|>"),),
        cue="<|tool_list_start|>",
    ),
    "minicpm": ToolFamily(
        CallSyntax(
            "$name$arguments",
            "<|tool_call_start|>\n```python\n",
            "\n",
            "\n```\n<|tool_call_end|>",
            Code(comma=","),
        )
    ),
    "gemma": ToolFamily(
        CallSyntax("<|tool_call>call:$name$arguments<tool_call|>", arguments=Code("{}", ":", ",", '<|"|>')),
        stops=("<|tool_response>",),
    ),
    "harmony": HARMONY_CALLS,
}

REASONING_FAMILIES = {
    "harmony": HARMONY_REASONING,
    "think": ReasoningSyntax("<think>\n", "\n</think>\n\n"),
    "cohere": ReasoningSyntax("<|START_THINKING|>", "<|END_THINKING|>"),
    "gemma": ReasoningSyntax("<|channel>thought\n", "<channel|>"),
    "solar": ReasoningSyntax(
        "<|think|>",
        "<|end|><|begin|>assistant",
        ignored=("<|end|><|begin|>assistant", "<|end|>assistant", "<|end|>", "<|content|>"),
        turn_opener="<|begin|>",
        stops=("<|flush|>", "<|calls|>"),
    ),
    "seed": ReasoningSyntax("<seed:think>", "</seed:think>"),
    "mistral": ReasoningSyntax("[THINK]", "[/THINK]"),
    "apertus": ReasoningSyntax("<|inner_prefix|>", "<|inner_suffix|>", ended_by=("<|tools_prefix|>",)),
    "minicpm": ReasoningSyntax("<|thought_start|>\n", "\n<|thought_end|>\n"),
    "apriel": ReasoningSyntax(
        "Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n", ignored=("[END FINAL RESPONSE]",)
    ),
}

HARMONY_ANSWER = Wrapper("<|channel|>final<|message|>")
WRAPPERS = (
    HARMONY_ANSWER,
    Wrapper("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    Wrapper("<|START_TEXT|>", "<|END_TEXT|>"),
    Wrapper("<|content|>", "<|end|>"),
    Wrapper("all\n"),
    Wrapper("<response>", "</response>", optional=True),
)
