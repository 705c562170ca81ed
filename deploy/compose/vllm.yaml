# MODEL=Qwen/Qwen3-0.6B docker compose -f deploy/compose/vllm.yaml up
name: chatshim-vllm

services:
  chatshim:
    extends: {file: chatshim.yaml, service: chatshim}
    # For the order of stopping: the server outlives the streams that chatshim drains.
    depends_on: [server]

  server:
    image: vllm/vllm-openai:v0.32.0
    command:
      - --model=${MODEL:?set MODEL to a model on the Hub}
      - --port=8080
      # Lets chatshim read the template from the server, not from the Hub.
      - --enable-tokenizer-info-endpoint
      # Reports cached tokens in `usage`.
      - --enable-prompt-tokens-details
    environment:
      HF_TOKEN:
    volumes:
      - models:/root/.cache/huggingface
    shm_size: 8g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

volumes:
  models:
  state:
