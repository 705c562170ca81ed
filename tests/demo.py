"""`make demo`: a small real model on llama.cpp, behind chatshim."""

import signal
import sys

from tests.servers.llama import llama_server
from tests.servers.process import exit_on_signals, free_port
from tests.servers.proxy import chatshim_process

USUAL_PORT = 8090
GUIDE = """
chatshim is at {url}, in front of llama.cpp at {upstream}. In another terminal, try curl:

curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d '{{
  "model": "gpt-3.5-turbo", "max_tokens": 30, "temperature": 0,
  "messages": [{{"role": "user", "content": "What is the capital of France?"}}]
}}'

Or the OpenAI SDK:

{python} - <<'EOF'
from openai import OpenAI
client = OpenAI(base_url="{url}/v1", api_key="unused")
reply = client.chat.completions.create(
    model="gpt-3.5-turbo", max_tokens=30, temperature=0,
    messages=[{{"role": "user", "content": "What is the capital of France?"}}],
)
print(reply.choices[0].message.content)
EOF

To see exactly what the model gets, open {url}/chatshim/

Ctrl-C stops both servers."""


def choose_port():
    try:
        return free_port(USUAL_PORT)
    except OSError:
        return free_port()


exit_on_signals()
print("Starting llama.cpp with SmolLM2-135M-Instruct. The first run downloads both.", flush=True)
with llama_server() as llama, chatshim_process(llama.url, port=choose_port()) as chatshim:
    print(GUIDE.format(url=chatshim.url, upstream=llama.url, python=sys.executable), flush=True)
    signal.pause()
