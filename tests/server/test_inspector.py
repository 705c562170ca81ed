import re

import pytest


@pytest.fixture
async def locked(fake, proxy):
    return await proxy(fake("llama"), config={"api_keys": ["secret"]})


async def test_the_page_and_its_files_need_no_key_and_name_no_other_host(locked):
    page = await locked.get("/chatshim/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    wanted, seen = set(re.findall(r'(?:src|href)="page/([^"]+)"', page.text)), set()
    assert len(re.findall(r'(?:src|href)="[^#]', page.text)) == page.text.count('="page/')
    while wanted:
        seen.add(name := wanted.pop())
        file = await locked.get(f"/chatshim/page/{name}")
        assert file.status == 200, name
        assert "://" not in file.text.replace("http://www.w3.org/2000/svg", ""), name
        wanted |= set(re.findall(r'from "\./([^"]+)"', file.text)) - seen
    assert {"main.js", "api.js", "base.css"} < seen


async def test_the_policy_allows_only_the_pages_own_origin(locked):
    policy = (await locked.get("/chatshim/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert {part.split(maxsplit=1)[1] for part in policy.split("; ")} == {"'none'", "'self'", "'script'"}


async def test_without_the_slash_the_redirect_is_relative(locked):
    reply = await locked.request("GET", "/chatshim", allow_redirects=False)
    assert (reply.status, reply.headers["Location"]) == (308, "chatshim/")


async def test_an_unchanged_file_is_not_sent_again(locked):
    tag = (await locked.get("/chatshim/page/main.js")).headers["ETag"]
    statuses = [
        (await locked.get(f"/chatshim/page/{name}", {"If-None-Match": tag})).status
        for name in ("main.js", "api.js")
    ]
    assert statuses == [304, 200]


@pytest.mark.parametrize("path", ["missing.js", "..%2finspector.py"])
async def test_no_other_file_is_served(locked, path):
    reply = await locked.get(f"/chatshim/page/{path}", {"Authorization": "Bearer secret"})
    assert reply.status in (400, 404)
