import openai
import task
from task import City

client = openai.OpenAI(max_retries=0)
chats, responses = client.chat.completions, client.responses
TOOLS = [openai.pydantic_function_tool(City), openai.pydantic_function_tool(City, name="other")]
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


def user(text):
    return [{"role": "user", "content": text}]


def chat():
    said = chats.create(model="real", messages=user(task.GREET)).choices[0].message.content
    assert said
    with chats.stream(model="real", messages=user(task.GREET)) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        assert text and stream.get_final_completion().choices[0].message.content == text
    parsed = chats.parse(model="real", messages=user(task.DESCRIBE), response_format=City)
    assert isinstance(parsed.choices[0].message.parsed, City)
    forced = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    with chats.stream(model="real", messages=user(task.DESCRIBE), **forced) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, City)

    asking = {"model": "scripted", "tools": [{"type": "function", "function": WEATHER}]}
    with chats.stream(messages=user(task.FORECAST), **asking) as stream:
        turn = stream.get_final_completion().choices[0].message
    result = {"role": "tool", "tool_call_id": turn.tool_calls[0].id, "content": "sunny"}
    answer = chats.create(messages=[*user(task.FORECAST), turn, result], **asking)
    assert answer.choices[0].message.content == task.ANSWER_AFTER_THOUGHT, answer

    with task.reporting_the_failure(), chats.stream(model="unreliable", messages=user(task.GREET)) as stream:
        stream.until_done()


def respond():
    first = responses.create(model="real", input=task.GREET)
    assert first.output_text and responses.retrieve(first.id) == first
    with responses.stream(model="real", input="Again.", previous_response_id=first.id) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        second = stream.get_final_response()
    assert text and second.output_text == text
    assert second.usage.input_tokens > first.usage.total_tokens
    responses.delete(first.id)
    assert isinstance(
        responses.parse(model="real", input=task.DESCRIBE, text_format=City).output_parsed, City
    )
    forced = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    with responses.stream(model="real", input=task.DESCRIBE, **forced) as stream:
        assert isinstance(stream.get_final_response().output[-1].parsed_arguments, City)

    asking = {"model": "scripted", "tools": [{"type": "function", **WEATHER}]}
    with responses.stream(input=task.FORECAST, **asking) as stream:
        turn = stream.get_final_response()
    assert [item.type for item in turn.output] == ["reasoning", "message", "function_call"]
    result = {"type": "function_call_output", "call_id": turn.output[-1].call_id, "output": "sunny"}
    for answer in (
        responses.create(input=[*user(task.FORECAST), *turn.output, result], **asking),
        responses.create(input=[result], previous_response_id=turn.id, **asking),
    ):
        assert answer.output_text == task.ANSWER_AFTER_THOUGHT, answer

    with task.reporting_the_failure(), responses.stream(model="unreliable", input=task.GREET) as stream:
        stream.until_done()


chat()
respond()
