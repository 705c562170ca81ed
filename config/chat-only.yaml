# yaml-language-server: $schema=schema.json
# A server that should get chats only: its own code renders the prompt, or a gateway in front of it
# lets nothing else through.
models:
  assistant:
    upstream: ${CHAT_URL:-http://127.0.0.1:8087}

    # Chats go to the server's chat route.
    chats_as: chat

    # A string sent to /v1/completions becomes a user turn, and the reply comes back as a completion.
    prompts_as: chat

    # If the server is locked. Clients then need this key too, unless `api_keys` gives them their own.
    #   upstream_api_key: ${CHAT_KEY}
