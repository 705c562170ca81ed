# yaml-language-server: $schema=schema.json
# Mistral 7B Instruct, on two replicas.
models:
  mistral-7b-instruct:
    # A conversation stays on the replica that holds its prefix cache, and moves if that one fails.
    upstream:
      - ${MISTRAL_URL:-http://127.0.0.1:8082}
      - http://127.0.0.1:8083

    # The [INST] format. Later releases space it differently and add tools: use `auto` for those.
    # Where a template insists that turns alternate, messages are fitted to it without any setting.
    template: mistral
