"""Ways to name the model "private" that some server reads, and that a proxy might overlook."""

import json

JSON, URLENCODED = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=B"


def form(*parts):
    """Each part is its Content-Disposition's parameters, and its value."""
    lines = [b"--B\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts]
    return b"".join(lines) + b"--B--\r\n"


def smuggled(**fields):
    """Returns a query, a Content-Type and a body for each way. JSON bodies also hold `fields`."""
    text = json.dumps({"model": "private", **fields})
    plain, rest = text.encode(), text[1:].encode()
    bodies = [
        *(plain + end for end in (b"\0", b"\0junk", b"\n{}")),
        *(b'{"x":%b,%b' % (value, rest) for value in (b"NaN", b"-Infinity", b"1e999", rb'"\ud800"')),
        b'{"x":"\xed\xa0\x80",' + rest,
        *(text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-be")),
        plain.replace(b"model", rb"\u006Dodel") + b"\0",
        plain.replace(b"model", b"Model"),
        *(plain[:-1] + b',"model":%b}' % value for value in (b'"public"', b'""', b"null")),
        b'{"model":"m",' + rest,
    ]
    named = (b'name="model"', b"private")
    dispositions = [
        *(b"name=model", b'name="model"; x=1', b'x=1; name="model"', b'name = "model"', b'"name"=model'),
        *(b"name*=utf-8''model", b'name="x"; name="model"', b'name="mod\\el"', b'\r\n name="model"'),
        b'name="model"' + b"\r\nX: y" * 9,
        b'name="x"\r\nContent-Disposition: form-data; name="model"',
    ]
    forms = [
        *(form((disposition, b"private")) for disposition in dispositions),
        form((b'name="model"', b"m"), named),
        form((b'name="model"', b""), named),
        form(named).replace(b"\r\n", b"\n"),
        b"preamble" + form(named),
        b"{\r\n" + form(named),
    ]
    types = [
        MULTIPART.replace("data", "datax"),
        "%6d" + MULTIPART[1:],
        MULTIPART.replace("=", "=A; boundary="),
    ]
    queries = [
        "model=m&model=private",
        "mod%65l=private",
        "%u006dodel=private",
        "=model=private",
        "x=1;model=private",
    ]
    return [
        *(("", JSON, body) for body in bodies),
        *(("", content_type, plain + b"\0") for content_type in ("text/plain", URLENCODED, MULTIPART)),
        *(("", MULTIPART, body) for body in forms),
        *(("", content_type, form(named)) for content_type in types),
        *(("", URLENCODED, query.encode()) for query in queries),
        ("", URLENCODED, b'{"x":"&model=private&"}'),
        *((f"?{query}", JSON, b"") for query in queries),
    ]
