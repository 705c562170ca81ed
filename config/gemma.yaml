# yaml-language-server: $schema=schema.json
# Gemma's instruction-tuned models.
models:
  gemma-2-9b-it:
    upstream: ${GEMMA_URL:-http://127.0.0.1:8084}

    # The format has no system role, so a system message goes into the first user turn.
    template: gemma

    # The template writes <bos>, and the tokenizer adds one too. The model gets exactly one.
    bos: auto
