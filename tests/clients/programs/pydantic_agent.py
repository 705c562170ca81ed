import asyncio

import task
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel


async def streamed(agent, text):
    async with agent.run_stream_events(text) as events:
        return [event async for event in events][-1].result


async def check(api):
    first = await streamed(Agent(api("real"), instructions="Be brief."), task.GREET)
    assert first.output
    for form in (task.City, NativeOutput(task.City)):
        agent = Agent(api("real"), output_type=form, model_settings={"parallel_tool_calls": False})
        run = await agent.run(task.DESCRIBE, message_history=first.all_messages())
        assert isinstance(run.output, task.City)

    for start in (Agent.run, streamed):
        run = await start(Agent(api("scripted"), tools=[task.weather]), task.FORECAST)
        assert run.output == task.ANSWER_AFTER_THOUGHT, run.output
    with task.reporting_the_failure():
        await streamed(Agent(api("unreliable")), task.GREET)


asyncio.run(check(OpenAIResponsesModel))
asyncio.run(check(OpenAIChatModel))
