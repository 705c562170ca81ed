# yaml-language-server: $schema=schema.json
# Qwen 3, with tools and reasoning.
models:
  qwen3-8b:
    upstream: ${QWEN_URL:-http://127.0.0.1:8085}

    # The model's own template describes tools and opens <think>, which the built-in `chatml` does
    # not. The forms of tool calls and reasoning are learnt from it.
    template: auto

    # Answer without thinking, unless a request has "chat_template_kwargs": {"enable_thinking": true}.
    template_vars:
      enable_thinking: false

    defaults:
      temperature: 0.7
      top_p: 0.8
      top_k: 20
