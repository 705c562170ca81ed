from functools import partial

import task
from langchain_openai import ChatOpenAI, OpenAI
from langchain_steps import check_json_tools_and_failure, streamed


def check(chat):
    assert chat(model="real").invoke(task.GREET).text
    assert streamed(chat(model="real"), task.GREET).text
    check_json_tools_and_failure(chat)


check(partial(ChatOpenAI, use_responses_api=True))
# On this route it hands no reasoning back, so chatshim restores it.
check(partial(ChatOpenAI, use_responses_api=False))
assert OpenAI(model="real", max_tokens=4, temperature=0).invoke("Once upon a")
