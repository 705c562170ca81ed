# Edits take effect while the container runs.
# api_keys: ["${CHATSHIM_KEY}"]
models:
  default:
    upstream: http://server:8080
