"""Every rule that a `Change` can name, in any package, with its meaning.

`python -m tests.policy.rule_table` writes docs/rules.md from this, and a test compares it with the source.
"""

RULES = {
    "Prompts and routes": {
        "bos": "The leading BOS token was added, removed or kept single, as the model's `bos` setting says.",
        "empty-prompt": "The prompt was empty, so the model starts a new document from BOS or EOS.",
        "control-tokens": "Special tokens in the client's text reach the model as ordinary text.",
        "image-links": "A Markdown image that the server would fetch was broken by a zero-width space.",
        "fill-in-the-middle": "`prompt` and `suffix` were written in the model's fill-in-the-middle format.",
        "prompts-as-chat": "A raw prompt became a user turn, because of `prompts_as: chat`.",
        "read-back": "A raw prompt was already in the model's chat format, so it was parsed into turns.",
        "chat-route": "The server rendered the chat on its own chat route.",
        "prefill": "The chat ends with an assistant turn, which was continued or had to be closed.",
    },
    "Fitting turns to the template": {
        "developer-role": "Developer turns became system turns.",
        "join-system": "Several leading system turns were joined into one.",
        "late-system": "A system turn in the middle of the chat became a user turn.",
        "fold-system": "The template would lose the system turn, so its text went into a user turn.",
        "speaker-name": "The template drops `name`, so it was written before the turn's text.",
        "merge-turns": "Neighbouring turns of one role were merged.",
        "insert-turn": "An empty turn was added where the template needs one.",
        "close-turn": "An empty user turn was added, so that the template closes the final assistant turn.",
        "empty-content": "The template refuses empty content, so a blank stands in for it.",
        "drop-reasoning": "Earlier reasoning was left out, since the template has no place for it.",
    },
    "Fitting tools and calls to the template": {
        "tool-choice": "`tool_choice` is `none`, so the model was not shown the tools.",
        "describe-tools": "The template does not list tools, so the system turn describes them.",
        "tool-schema": "A tool's schema that the template fails on, or shows only in part, was rewritten.",
        "tool-arguments": "An earlier call's arguments were not a JSON object, so they were wrapped in one.",
        "tool-call-ids": "Call ids were rewritten in the form that the template needs.",
        "calls-as-text": "The template cannot render tool calls, so they were written as text.",
        "result-as-text": "A tool result that the template cannot render became a user turn.",
        "order-results": "The template shows no call ids, so results were put in the order of their calls.",
        "split-calls": "The template takes one call per turn, so each call got its own.",
        "split-call-text": "The template loses text beside calls, so that text got its own turn.",
        "insert-call-text": "The template loses text beside calls, so that text was inserted before them.",
        "call-text-as-reasoning": "The template loses text beside calls, so that text became reasoning.",
    },
    "Reasoning": {
        "reasoning-effort": "`reasoning_effort` or `enable_thinking` set the template's own variables.",
        "reasoning-budget": "The reasoning used up its budget, so it was closed and the answer begun.",
        "thoughts-closed": "The model stopped before a constrained answer, so its reasoning was closed.",
    },
    "Constrained output": {
        "grammar": "The reply was held to a grammar that chatshim compiled.",
        "constrain-calls": "Tool calls were held to the tools' names and schemas, while text stayed free.",
        "relaxed": "The grammar does not enforce part of a schema. `chatshim explain` says which.",
        "json-describe": "The answer's schema was written into the last user turn.",
        "json-retry": "A reply failed validation, so the model was asked again.",
        "grammar-gate": "The server applies a grammar only after reasoning, so that was opened or closed.",
        "stop": "`stop` was not applied, since it could only cut the constrained reply short.",
    },
    "Ignored input and servers": {
        "no-effect": "A request field was accepted but has no effect. The access log names it.",
        "ignored-tool": "A hosted tool, such as web search, was not offered to the model.",
        "ignored-item": "An item or a block was left out: a hosted tool's call, or reasoning with no text.",
        "billing-header": "Claude Code's billing header, which defeats the server's cache, was left out.",
        "not-stored": "The response could not be stored, so no later request can refer to it.",
        "crash-screen": "A field that could crash or stall the server was rewritten or removed.",
        "failover": "A replica failed, and another took the request.",
    },
}
