"""The BOS table of docs/prompts.md, against the token ids that each server gives its model."""

import contextlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

from tests.live.hollow_models import hollow_llama, short_tokenizer
from tests.policy.prompting import (
    CHAT,
    COMPLETIONS,
    EXPLAIN,
    PLAIN,
    chatml,
    refusal,
    rules,
    succeed,
    system,
    template_file,
    user,
)
from tests.servers.llama import CURRENT, OLD
from tests.servers.model import BOS, BOS_ID, EOS_ID, MODEL, OWN, template_source, tokenizer_folder
from tests.servers.tgi import Tgi
from tests.servers.vllm import vllm_server
from tests.servers.vocabulary import vocabulary

MODES = ("auto", "template", "always", "never")
MESSAGES = [system("S"), user("Hi")]
TEXT, IDS = "Rivers", [260, 30]


def documented():
    """By input, mode and whether the tokenizer adds BOS: a count, or EOS."""
    page = (Path(__file__).parents[2] / "docs/prompts.md").read_text(encoding="utf-8")
    header, _, *rows = ("| Input |" + page.partition("| Input |")[2]).partition("\n\n")[0].splitlines()
    assert header == "| Input | " + " | ".join(f"`{mode}`" for mode in MODES) + " |"
    cells = [row.strip("| ").split(" | ") for row in rows]
    return {
        name: {mode: cell.split(" / ") for mode, cell in zip(MODES, row, strict=True)} for name, *row in cells
    }


TABLE = documented()


@dataclass(frozen=True)
class Setup:
    kind: str
    adds: bool
    writes: bool

    def __str__(self):
        return f"{self.kind}{'-adds' * self.adds}{'-writes' * self.writes}"

    @property
    def server_writes(self):
        """vLLM is slow to start, so one has the model's template and the other an operator's."""
        return not self.adds if self.kind == "vllm" else self.writes

    @property
    def inputs(self):
        """By row of the table: a prompt or None for the chat, and its tokens after any BOS."""
        tokenizer = short_tokenizer() if "llama" in self.kind else vocabulary().tokenizer

        def encode(text):
            return tokenizer.encode(text).ids

        if not self.writes:
            return {
                "Chat, template writes none": (
                    None,
                    encode("system: S<|im_end|>user: Hi<|im_end|>assistant:"),
                ),
                "Text": (TEXT, encode(TEXT)),
                "Empty, template writes none": ("", []),
            }
        return {
            "Chat, template writes BOS": (None, encode(chatml(("system", "S"), ("user", "Hi")))[1:]),
            "Text": (TEXT, encode(TEXT)),
            "Text after one BOS": (f"{BOS}a{BOS}", encode(f"a{BOS}")),
            "Text after two BOS": (BOS * 2 + TEXT, encode(TEXT)),
            "Ids": (IDS, IDS),
            "Ids after two BOS": ([BOS_ID, BOS_ID, *IDS], IDS),
            "Empty, template writes BOS": ("", []),
        }

    def expected(self, row, mode):
        cell = TABLE[row][mode][self.adds]
        return ([EOS_ID] if cell == "EOS" else [BOS_ID] * int(cell)) + self.inputs[row][1]

    @property
    def chat_route_counts(self):
        """The counts that the server's chat route can give, its own first."""
        if self.kind == "vllm":
            return [int(self.writes), *[1] * self.adds]
        return [
            int({"llama": self.adds or self.writes, "llama_old": self.adds, "tgi": self.writes}[self.kind])
        ]


SETUPS = [
    pytest.param(setup, id=str(setup), marks=[] if setup.kind == "tgi" else getattr(pytest.mark, setup.kind))
    for setup in (Setup(*one) for one in product(("llama", "llama_old", "tgi", "vllm"), *[(False, True)] * 2))
]


@pytest.fixture(scope="module")
def operators_vllm(tmp_path_factory):
    path = template_file(tmp_path_factory.mktemp("operator"), PLAIN)
    with vllm_server(add_bos=True, flags=["--chat-template", path]) as server:
        yield server


@pytest.fixture(scope="module", params=SETUPS)
def running(request, tmp_path_factory):
    setup = request.param
    if setup.kind == "tgi":
        server = Tgi(add_bos=setup.adds, template=OWN if setup.writes else PLAIN)
    elif setup.kind == "vllm":
        server = contextlib.nullcontext(request.getfixturevalue("operators_vllm" if setup.adds else "vllm"))
    else:
        build, folder = OLD if setup.kind == "llama_old" else CURRENT, tmp_path_factory.mktemp("model")
        server = hollow_llama(build, folder, add_bos=setup.adds, template=OWN if setup.writes else PLAIN)
    with server as started:
        yield setup, started


@pytest.fixture(autouse=True)
def tokenizer_on_the_hub(hub):
    hub[MODEL] = tokenizer_folder()


async def received(client, upstream, path, body):
    """The reply, and the tokens of each prompt that it took."""
    log = "generations" if upstream.kind == "tgi" else "generating_requests"
    before = len(getattr(upstream, log))
    reply = await succeed(client, path, body)
    new = getattr(upstream, log)[before:]
    if upstream.kind == "tgi":
        return reply, [generation.prompt_ids for generation in new]
    count = len(body["prompt"]) if path == "/completion" else 1
    return reply, [upstream.prompt_ids(request, index) for request in new for index in range(count)]


def body_for(prompt):
    if prompt is None:
        return CHAT, {"messages": MESSAGES, "max_tokens": 1}
    return COMPLETIONS, {"prompt": prompt, "max_tokens": 1}


@pytest.mark.parametrize("mode", MODES)
async def test_the_model_gets_the_documented_tokens(running, mode, tap, proxy, tmp_path):
    setup, upstream = running[0], tap(running[1])
    template = "auto"
    if setup.kind == "tgi" or setup.writes != setup.server_writes:
        template = template_file(tmp_path, template_source(OWN if setup.writes else PLAIN))
    client = await proxy(upstream, bos=mode, template=template)
    always_adds = setup.kind == "tgi" and setup.adds
    if always_adds and mode == "never":
        assert "bos is never" in (await refusal(client, *body_for(TEXT), 503))["message"]
        return

    await succeed(client, EXPLAIN, {"prompt": ""})
    possible = []
    for row, (prompt, _) in setup.inputs.items():
        path, body = body_for(prompt)
        expected = setup.expected(row, mode)
        if always_adds and expected[0] != BOS_ID:
            assert (await refusal(client, path, body))["param"] == "prompt", row
            continue
        reply, tokens = await received(client, upstream, path, body)
        assert tokens == [expected], row
        assert reply.json["usage"]["prompt_tokens"] == len(expected), row
        assert (await succeed(client, EXPLAIN, body)).json["tokens"] == expected, row
        possible.append((prompt, expected))

    texts = [(prompt, expected) for prompt, expected in possible if isinstance(prompt, str)]
    _, tokens = await received(client, upstream, *body_for([prompt for prompt, _ in texts]))
    assert sorted(tokens) == sorted(expected for _, expected in texts)

    if setup.kind == "tgi":
        for prompt, expected in texts:
            assert (await received(client, upstream, "/generate", {"inputs": prompt}))[1] == [expected]
    elif setup.kind != "vllm":
        raw = [(prompt, expected) for prompt, expected in possible if prompt is not None]
        raw += [([TEXT, *IDS], setup.expected("Text", mode) + IDS)]
        if setup.writes:
            raw += [([BOS_ID, BOS_ID, " the", IDS[1]], setup.expected("Ids after two BOS", mode))]
        body = {"prompt": [prompt for prompt, _ in raw], "n_predict": 1}
        assert (await received(client, upstream, "/completion", body))[1] == [ids for _, ids in raw]


@pytest.mark.parametrize("mode", MODES)
async def test_the_chat_route_gives_the_same_or_says_that_it_cannot(running, mode, tap, proxy):
    setup, upstream = running[0], tap(running[1])
    setup = Setup(setup.kind, setup.adds, setup.server_writes)
    client = await proxy(upstream, bos=mode, chats_as="chat")
    row, (_, rest) = next(iter(setup.inputs.items()))
    count, counts = int(TABLE[row][mode][setup.adds]), setup.chat_route_counts
    always_adds = setup.kind == "tgi" and setup.adds
    if (count not in counts and mode in ("always", "never")) or (always_adds and mode == "never"):
        assert f"bos is {mode}" in (await refusal(client, *body_for(None), 503))["message"]
        return
    await succeed(client, EXPLAIN, {"prompt": ""})
    reply, tokens = await received(client, upstream, *body_for(None))
    assert tokens == [[BOS_ID] * (count if count in counts else counts[0]) + rest]
    assert ("bos" in rules(reply)) == (count != counts[0])


@pytest.mark.vllm
async def test_an_operators_template_is_used_and_not_the_models(operators_vllm, proxy):
    explained = await succeed(await proxy(operators_vllm), EXPLAIN, {"messages": MESSAGES})
    assert explained.json["prompt"] == f"{BOS}system: S<|im_end|>user: Hi<|im_end|>assistant:"


def test_every_row_of_the_table_is_checked():
    assert TABLE.keys() == {row for writes in (False, True) for row in Setup("llama", False, writes).inputs}
