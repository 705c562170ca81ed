import operator
from functools import partial, reduce

import task
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI

weather = tool(task.weather)


def streamed(model, given):
    return reduce(operator.add, model.stream(given))


def check(chat):
    assert chat(model="real").invoke(task.GREET).text
    assert streamed(chat(model="real"), task.GREET).text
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


check(partial(ChatOpenAI, use_responses_api=True))
# On this route it hands no reasoning back, so chatshim restores it.
check(partial(ChatOpenAI, use_responses_api=False))
assert OpenAI(model="real", max_tokens=4, temperature=0).invoke("Once upon a")
