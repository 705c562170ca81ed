# yaml-language-server: $schema=schema.json
# A base model: it continues text, and knows no chat format.
models:
  base:
    upstream: ${BASE_MODEL_URL:-http://127.0.0.1:8086}

    # A string sent to /v1/completions is continued as it stands, and an empty one starts a new document.
    prompts_as: completion
    empty_prompt: bos

    # With no template anywhere, a chat is a 400 that says so. To chat anyway, choose a format in
    # plain text, which needs no special tokens:
    #   template: alpaca

    # A code model's fill-in-the-middle tokens are usually found. If `suffix` is refused, spell them:
    #   fim_format: "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>"
