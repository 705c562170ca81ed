import asyncio
from functools import partial

import anthropic
import task
from langchain_anthropic import ChatAnthropic
from langchain_steps import check_json_tools_and_failure, streamed
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel


def check_sdk():
    client = anthropic.Anthropic(max_retries=0)

    def asking(model, text):
        return {"model": model, "max_tokens": 80, "messages": [{"role": "user", "content": text}]}

    with client.messages.stream(**asking("real", task.GREET)) as stream:
        assert "".join(stream.text_stream) == stream.get_final_text() != ""
    parsed = client.messages.parse(**asking("real", task.DESCRIBE), output_format=task.City)
    assert isinstance(parsed.parsed_output, task.City)

    for is_streamed in (False, True):
        with task.calling_the_tool():
            answer = client.beta.messages.tool_runner(
                **asking("scripted", task.FORECAST),
                tools=[anthropic.beta_tool(task.weather)],
                stream=is_streamed,
            ).until_done()
        assert answer.content[0].text == task.ANSWER_AFTER_THOUGHT, answer
    with task.reporting_the_failure(), client.messages.stream(**asking("unreliable", task.GREET)) as stream:
        stream.until_done()


def check_langchain():
    chat = partial(ChatAnthropic, max_tokens=80)
    assert streamed(chat(model="real"), task.GREET).usage_metadata["input_tokens"]
    check_json_tools_and_failure(chat)


async def check_pydantic_ai():
    async def streamed(agent, text):
        async with agent.run_stream_events(text) as events:
            return [event async for event in events][-1].result

    settings = {"max_tokens": 80, "parallel_tool_calls": False}
    agent = Agent(AnthropicModel("real"), output_type=task.City, model_settings=settings)
    assert isinstance((await agent.run(task.DESCRIBE)).output, task.City)
    for start in (Agent.run, streamed):
        run = await start(Agent(AnthropicModel("scripted"), tools=[task.weather]), task.FORECAST)
        assert run.output == task.ANSWER_AFTER_THOUGHT, run.output
    with task.reporting_the_failure():
        await streamed(Agent(AnthropicModel("unreliable")), task.GREET)


check_sdk()
check_langchain()
asyncio.run(check_pydantic_ai())
