"""The published templates, and transformers as the oracle for them."""

import csv
from functools import cache

from chatshim.templates import ChatFormat, Template
from tests.corpus import shared_file

FOLDER = shared_file("data/chat-templates")
with (FOLDER / "index.tsv").open(encoding="utf-8") as index:
    ROWS = {row["file"].removesuffix(".jinja"): row for row in csv.DictReader(index, delimiter="\t")}


@cache
def published(name):
    row = ROWS[name]
    source = (FOLDER / row["file"]).read_text(encoding="utf-8")
    return Template(source, name=name, bos_token=row["bos_token"], eos_token=row["eos_token"])


@cache
def published_format(name):
    return ChatFormat(published(name))


def oracle(template, messages, **options):
    """What transformers renders, or None where it raises."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        rendered, _ = render_jinja_template(
            [messages], chat_template=template.source, **template.special_tokens, **options
        )
    except Exception:
        return None
    return rendered[0]
