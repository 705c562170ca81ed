# MODEL=/path/to/model.gguf docker compose -f deploy/compose/llama-cpp.yaml up
name: chatshim-llama-cpp

services:
  chatshim:
    extends: {file: chatshim.yaml, service: chatshim}
    # For the order of stopping: the server outlives the streams that chatshim drains.
    depends_on: [server]

  server:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: [--model, /model.gguf, --jinja, --host, 0.0.0.0, --port, "8080"]
    volumes:
      - type: bind
        source: ${MODEL:?set MODEL to the absolute path of a .gguf file}
        target: /model.gguf
        read_only: true
    restart: unless-stopped

volumes:
  state:
