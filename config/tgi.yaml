# yaml-language-server: $schema=schema.json
# Text Generation Inference.
models:
  zephyr-7b-beta:
    upstream: ${TGI_URL:-http://127.0.0.1:3000}
    backend: tgi

    # TGI does not reveal its template, BOS or EOS. `auto` fetches them from the Hub for the model
    # that TGI names, and compares the result with TGI's own rendering. Setting all three, as
    # here, suits a machine without the Hub, or a model that TGI loaded from a folder.
    template: zephyr
    bos_token: "<s>"
    eos_token: "</s>"
