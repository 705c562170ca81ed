"""What the fake servers share: a tokenizer, a template, scripts, and the playing of a reply."""

import asyncio
import contextlib
import socket
import struct
from collections import deque
from itertools import chain

import jinja2
import msgspec
from aiohttp import web

from tests.servers.generation import Token
from tests.servers.loopback import Loopback
from tests.servers.model import BOS, EOS, MODEL, OWN, template_source
from tests.servers.script import CUT, RESET, Answer, Delay, Delta, Error, Gate, Hangup, Raw
from tests.servers.vocabulary import vocabulary

DONE = b"data: [DONE]\n\n"
FILLER_IDS = range(260, 300)


def event(data, name=b"data"):
    return name + b": " + msgspec.json.encode(data) + b"\n\n"


def respond(answer):
    answer = answer if isinstance(answer, Answer) else Answer(body=answer)
    if isinstance(answer.body, bytes):
        return web.Response(status=answer.status, body=answer.body, headers=answer.headers)
    headers = {"Content-Type": "application/json"} | answer.headers
    return web.Response(status=answer.status, body=msgspec.json.encode(answer.body), headers=headers)


class Playback:
    """A route's answer that the model writes. A subclass is one wire format."""

    done = b""

    def __init__(self, fake, generations, stream):
        self.fake, self.generations, self.stream = fake, generations, stream

    def events(self, generation, step):
        """The events for a Token or a Delta."""
        raise NotImplementedError

    def closing_events(self):
        return []

    def whole(self):
        raise NotImplementedError


class Fake(Loopback):
    """A server whose model follows scripts (see `tests.servers.script`).

    `script(*steps)` queues the steps of one generation. With none queued, `default` is played:
    steps, or a function from the Generation to steps. `routes` maps a path to an Answer, or to a
    function from the recorded request to JSON or an Answer; a test may add to it. While `healthy`
    is false, every route answers 503.
    """

    kind = None
    headers_wait = False
    """Whether a stream's status is held until its first token."""
    closes_after_stream = False

    def __init__(
        self,
        *,
        model=MODEL,
        template=OWN,
        add_bos=False,
        special_tokens=(),
        added_tokens=(),
        bos_token=BOS,
        eos_token=EOS,
        api_key=None,
        context=4096,
        port=0,
    ):
        super().__init__(port)
        self.model, self.template = model, template_source(template)
        self.api_key, self.context = api_key, context
        self.vocabulary = vocabulary(
            add_bos, tuple(special_tokens), tuple(added_tokens), bos_token, eos_token
        )
        self.healthy = True
        self.routes = {}
        self.scripts = deque()
        self.default = ["Hello there!"]
        self.generations = []
        """Every generation so far, probes aside."""

    def script(self, *steps):
        self.scripts.append(steps)

    @property
    def open_generations(self):
        return sum(generation.open for generation in self.generations)

    def prompt_ids(self):
        """The tokens that the model got last."""
        return self.generations[-1].prompt_ids

    def render(self, messages, **variables):
        from transformers.utils.chat_template_utils import render_jinja_template  # slow to import

        named = {"bos_token": self.vocabulary.bos_token or "", "eos_token": self.vocabulary.eos_token}
        try:
            return render_jinja_template([messages], chat_template=self.template, **named | variables)[0][0]
        except jinja2.TemplateError as error:
            raise self.template_error(str(error)) from error

    def template_error(self, message):
        return Error(message, 400)

    def refusal(self, request):
        """The Answer to a request that never reaches its route, if it is one."""
        raise NotImplementedError

    def error_body(self, error):
        raise NotImplementedError

    def error_event(self, error, playback):
        return event(self.error_body(error)) + playback.done

    async def handle(self, request, recorded):
        try:
            route = self.refusal(recorded) or self.routes[recorded.path]
            result = route(recorded) if callable(route) else route
            return await self.play(request, result) if isinstance(result, Playback) else respond(result)
        except Error as error:
            return respond(Answer(error.status, self.error_body(error)))

    def steps(self, generation):
        if generation.forced is not None:
            return generation.forced
        self.generations.append(generation)
        if self.scripts:
            return self.scripts.popleft()
        return self.default(generation) if callable(self.default) else self.default

    async def think(self, generation):
        """Yield the script's steps, with its text as Tokens, and then the end of the turn."""
        for step in chain(self.steps(generation), [self.vocabulary.eos]):
            if not isinstance(step, str | int):
                yield step
                continue
            for id in self.vocabulary.encode(step) if isinstance(step, str) else [step]:
                others = [Token(other, -2.0 - rank) for rank, other in enumerate(FILLER_IDS) if other != id]
                yield Token(id, top=[Token(id), *others])

    async def play(self, request, playback):
        kind = "text/event-stream" if playback.stream else "application/json"
        response = web.StreamResponse(headers={"Content-Type": kind})

        async def write(data):
            await response.prepare(request)
            await response.write(data)

        try:
            for generation in playback.generations:
                match await self.generate(playback, generation, write):
                    case Answer() as answer:
                        return respond(answer)
                    case Hangup() as hangup:
                        await hang_up(request, hangup, write)
                        return response
            if not playback.stream:
                whole = respond(playback.whole())
                if not response.prepared:
                    return whole
                await write(whole.body)
            else:
                await write(b"".join(map(event, playback.closing_events())) + playback.done)
        except Error as error:
            if not playback.stream or (self.headers_wait and not response.prepared):
                raise
            await write(self.error_event(error, playback))
        except ConnectionError:
            return response
        await response.write_eof()
        if playback.stream and self.closes_after_stream and request.transport:
            request.transport.close()
        return response

    async def generate(self, playback, generation, write):
        """Play one generation. Returns the step that cuts the reply short, if there is one."""
        generation.open = True
        try:
            async with contextlib.aclosing(self.think(generation)) as steps:
                async for step in steps:
                    if playback.stream and not self.headers_wait and not isinstance(step, Answer):
                        await write(b"")
                    match step:
                        case Answer() | Hangup():
                            return step
                        case Error():
                            raise step
                        case Delay(seconds):
                            await asyncio.sleep(seconds)
                        case Gate(opened):
                            while not opened.is_set():
                                await asyncio.sleep(0.005)
                        case Raw(data):
                            await write(data)
                        case Delta(fields):
                            generation.fields |= fields
                        case Token():
                            generation.append(step)
                    if playback.stream and isinstance(step, Token | Delta):
                        await write(b"".join(map(event, playback.events(generation, step))))
                    if generation.finish:
                        break
                    await asyncio.sleep(0)
        finally:
            generation.open = False
        return None


async def hang_up(request, hangup, write):
    if hangup is not RESET:
        await write(b'data: {"index":0,"content":"cut sh' if hangup is CUT else b"")
    # A reset discards what the peer has not read, so give it a moment.
    await asyncio.sleep(0.02)
    if hangup is RESET:
        sock = request.transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        request.transport.abort()
    elif hangup is CUT:
        request.transport.close()
