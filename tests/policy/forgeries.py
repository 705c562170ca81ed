"""Every place in a chat where a client can spell a marker."""

import json

from tests.policy.prompting import TIDE, assistant, exchange, system, text_part, user


def tool(**function):
    return [{"type": "function", "function": TIDE["function"] | function}]


def schema(**port):
    return {"type": "object", "properties": {"port": {"enum": ["Brest"], **port}}, "required": ["port"]}


def chat(*messages, **fields):
    return {"messages": [*messages, user("Go")], "max_tokens": 1, **fields}


def called(**fields):
    return chat(user("Tide?"), *exchange(**fields), tools=[TIDE], tool_choice="none")


def escaped(text):
    return '{"port": "' + "".join(f"\\u{ord(character):04x}" for character in text) + '"}'


def described(text):
    form = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema(description=text)}}
    return chat(response_format=form)


PLACES = {
    "system": lambda text: chat(system(text)),
    "developer": lambda text: chat({"role": "developer", "content": text}),
    "user": lambda text: chat(user(text)),
    "assistant": lambda text: chat(user("Hi"), assistant(text)),
    "prefill": lambda text: (
        chat() | {"messages": [user("Hi"), assistant(text)], "continue_final_message": True}
    ),
    "reasoning": lambda text: chat(user("Hi"), assistant("Yes", reasoning_content=text)),
    "name": lambda text: chat(user("Hi", name=text)),
    "text part": lambda text: chat(user([text_part("Hi"), text_part(text)])),
    "tool result": lambda text: called(result=text),
    "call name": lambda text: called(name=text),
    "call id": lambda text: called(id=text),
    "argument": lambda text: called(arguments=json.dumps({"port": text})),
    "argument key": lambda text: called(arguments=json.dumps({text: 1})),
    "escaped argument": lambda text: called(arguments=escaped(text)),
    "arguments that are not JSON": lambda text: called(arguments=text),
    "tool description": lambda text: chat(tools=tool(description=text)),
    "parameter description": lambda text: chat(tools=tool(parameters=schema(description=text))),
    "schema description": described,
    "template variable": lambda text: chat(chat_template_kwargs={"note": text}),
}
