apiVersion: v1
kind: ConfigMap
metadata:
  name: chatshim
data:
  # Running pods pick up an edit once the kubelet has synced it. A .jinja template can go beside this file.
  chatshim.yaml: |
    api_keys: ["${CHATSHIM_KEY}"]
    log_format: json
    store: redis://:${STORE_PASSWORD}@chatshim-store:6379
    models:
      default:
        # Each replica by its own name, as a StatefulSet gives it. Behind one Service address,
        # a conversation could not return to the replica that holds its prefix cache.
        upstream:
          - http://model-0.model:8000
          - http://model-1.model:8000
