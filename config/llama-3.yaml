# yaml-language-server: $schema=schema.json
# Llama 3 Instruct.
models:
  llama-3-8b-instruct:
    upstream: ${LLAMA_3_URL:-http://127.0.0.1:8081}

    # For 3.1 and later, prefer `auto`: their own templates also describe tools.
    # To take one from the Hub, accept the model's licence there, set HF_TOKEN and write
    #   template: hf:meta-llama/Llama-3.1-8B-Instruct
    template: llama-3

    # A reply stops at the template's <|eot_id|>, even where the model's files name another EOS,
    # so it needs no `stop` here. These apply when the client sends none.
    defaults:
      temperature: 0.6
      top_p: 0.9
