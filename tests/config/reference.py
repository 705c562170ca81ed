"""Writes the files that restate the config's schema: `python -m tests.config.reference`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from chatshim.config import editor_schema
from chatshim.config.issues import SECTIONS
from chatshim.config.schema import MIB, Section

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs/configuration.md"
MARK = "python -m tests.config.reference -->\n"


def default_of(field):
    if field.is_required():
        return "required"
    if isinstance(field.default, Section):
        return "below"
    if isinstance(field.default, int) and field.default >= MIB:
        return f"`{field.default // MIB}MiB`"
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


def table(title, section):
    yield f"\n### Under {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n"
    for name, field in section.model_fields.items():
        meaning = " ".join(field.description.split())
        if get_origin(field.annotation) is Literal:
            meaning += " One of " + ", ".join(f"`{choice}`" for choice in get_args(field.annotation)) + "."
        yield f"| `{field.alias or name}` | {default_of(field)} | {meaning} |\n"


def generated():
    """Each file, and the text that it should have."""
    prose = MANUAL.read_text(encoding="utf-8").partition(MARK)[0]
    tables = "".join(row for title, section in SECTIONS.items() for row in table(title, section))
    return {
        MANUAL: prose + MARK + tables,
        ROOT / "config/schema.json": json.dumps(editor_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
