# yaml-language-server: $schema=schema.json
# Llama 2 Chat, standing in for an OpenAI model so that clients need only a new base URL.
models:
  llama-2-13b-chat:
    upstream: ${LLAMA_2_URL:-http://127.0.0.1:8080}
    aliases: ["gpt-3.5-turbo*"]

    # Early GGUF files of this model hold no template, and the server then falls back to ChatML.
    # The built-in one writes [INST] and <<SYS>>.
    template: llama-2

    # The template starts every turn with <s>, and the tokenizer adds one more. `auto` leaves
    # exactly one at the start, and keeps those of later turns.
    bos: auto

    # An empty prompt starts a new document from <s>. `reject` makes it a 400.
    empty_prompt: bos

    # `chat` would wrap a string sent to /v1/completions in [INST] as well.
    prompts_as: completion
