import asyncio

import task
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

TOOLS = [function_tool(task.weather)]


async def streamed(agent, text):
    run = Runner.run_streamed(agent, text)
    async for _ in run.stream_events():
        pass
    return run


async def check(api, answers):
    def agent(model, **options):
        return Agent("helper", instructions="Be brief.", model=api(model, AsyncOpenAI()), **options)

    assert (await streamed(agent("real"), task.GREET)).final_output
    forced = ModelSettings(tool_choice="weather")
    with task.calling_the_tool():
        caller = agent("real", tools=TOOLS, model_settings=forced, tool_use_behavior="stop_on_first_tool")
        run = await Runner.run(caller, task.FORECAST)
    history = [*run.to_input_list(), {"role": "user", "content": task.DESCRIBE}]
    assert isinstance(
        (await Runner.run(agent("real", output_type=task.City), history)).final_output, task.City
    )

    for start in (Runner.run, streamed):
        run = await start(agent("scripted", tools=TOOLS), task.FORECAST)
        assert run.final_output in answers, run.final_output
    with task.reporting_the_failure():
        await streamed(agent("unreliable"), task.GREET)


set_tracing_disabled(True)
asyncio.run(check(OpenAIResponsesModel, [task.ANSWER_AFTER_THOUGHT]))
asyncio.run(check(OpenAIChatCompletionsModel, [task.ANSWER, task.ANSWER_AFTER_THOUGHT]))
