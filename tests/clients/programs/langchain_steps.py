"""The steps that every LangChain chat model takes."""

import operator
from functools import partial, reduce

import task
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool

weather = tool(task.weather)


def streamed(model, given):
    return reduce(operator.add, model.stream(given))


def check_json_tools_and_failure(chat):
    for method in ("json_schema", "function_calling"):
        city = chat(model="real").with_structured_output(task.City, method=method).invoke(task.DESCRIBE)
        assert isinstance(city, task.City), city

    model = chat(model="scripted").bind_tools([weather])
    for ask in (model.invoke, partial(streamed, model)):
        turn = ask(task.FORECAST)
        answer = ask([HumanMessage(task.FORECAST), turn, *map(weather.invoke, turn.tool_calls)])
        assert answer.text == task.ANSWER_AFTER_THOUGHT, answer
    with task.reporting_the_failure():
        streamed(chat(model="unreliable"), task.GREET)
