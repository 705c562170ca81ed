# MODEL=HuggingFaceH4/zephyr-7b-beta docker compose -f deploy/compose/tgi.yaml up
name: chatshim-tgi

services:
  chatshim:
    extends: {file: chatshim.yaml, service: chatshim}
    # For the order of stopping: the server outlives the streams that chatshim drains.
    depends_on: [server]

  server:
    image: ghcr.io/huggingface/text-generation-inference:3.3.5
    command:
      - --model-id=${MODEL:?set MODEL to a model on the Hub}
      - --hostname=0.0.0.0
      - --port=8080
    environment:
      HF_TOKEN:
    volumes:
      - models:/data
    shm_size: 1g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

volumes:
  models:
  state:
