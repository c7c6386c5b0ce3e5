"""A vitest file: the wire facts of a fixture, and the parts of `invariants.ts` that it needs."""

import json
import re
from pathlib import Path
from typing import Any

from hetero_lab.checks.catalog import CODES
from hetero_lab.checks.finding import Finding
from hetero_lab.repro.destination import relative
from hetero_lab.repro.expectations import expectations
from hetero_lab.repro.specimen import Trial

REGISTRY = "packages/heterogeneous-agents/src/registry.ts"

_TEMPLATE = Path(__file__).with_name("templates") / "invariants.ts"
_COMMENT_OR_STRING = re.compile(r"//.*|/\*.*\*/|'[^'\n]*'")
_NAME = re.compile(r"(?:(?<=\.\.\.)|(?<![.\w]))\w+")  # but no property
_WIDTH = 100


def find_registry(folder: Path) -> Path | None:
    """LobeHub's adapters, if the fixture or the user is inside its repository."""
    starts = (folder.resolve(), Path.cwd())
    places = (above / REGISTRY for start in starts for above in (start, *start.parents))
    return next(filter(Path.is_file, places), None)


def vitest_source(
    module: Path, trial: Trial, code: str | None, finding: Finding | None, folder: Path
) -> str:
    facts = expectations(trial, finding)
    parts = _parts(facts["adapterType"])
    errors = [name for name in parts if name in CODES and CODES[name].severity == "error"]
    tests = [code] if code else [c for c in errors if c != "ending-wrong" or facts["trueEnding"]]
    used = _names_used([*tests, "clock"], parts)
    specifier = re.sub(r"\.tsx?$", "", relative(module, folder))
    specifier = specifier if specifier.startswith("../") else f"./{specifier}"
    constants = [_constant(name, value) for name, value in facts.items() if name in used]
    sections = [
        f"{parts['imports']}\nimport * as adapters from {_literal(specifier)};",
        "\n".join(["// What the lines of stdout.jsonl say.", *constants]),
        *(parts[name] for name in tests),
        *(part for name, part in parts.items() if name in used and name not in CODES),
    ]
    return "\n\n".join(sections) + "\n"


def _parts(adapter_type: str) -> dict[str, str]:
    """Each follows `// § name`. One under `// § name adapter-type` replaces it for that type."""
    sections = re.split(r"(?m)^// § (\S+) ?(.*)\n", _TEMPLATE.read_text(encoding="utf-8"))
    return {
        name: text.strip()
        for name, only_for, text in zip(sections[1::3], sections[2::3], sections[3::3], strict=True)
        if only_for in ("", adapter_type)
    }


def _names_used(tests: list[str], parts: dict[str, str]) -> set[str]:
    used, pending = set(tests), list(tests)
    while pending:
        fresh = set(_NAME.findall(_COMMENT_OR_STRING.sub("", parts.get(pending.pop(), "")))) - used
        used |= fresh
        pending += fresh
    return used


def _constant(name: str, value: Any) -> str:
    start = f"const {name}: {'any[]' if isinstance(value, list | tuple) else 'any'} = "
    if len(line := f"{start}{_literal(value)};") <= _WIDTH or not isinstance(value, list):
        return line
    return start + "[\n" + "".join(f"  {_literal(item)},\n" for item in value) + "];"


def _literal(value: Any) -> str:
    """In ASCII JSON, no text of a trace can become code."""
    return json.dumps(value)
