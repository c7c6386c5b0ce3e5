"""This module lists every code that a check can report."""

from hetero_lab.checks import adapter, ending, metadata, raw, steps, text, todos, tools, usage
from hetero_lab.checks.finding import Code
from hetero_lab.lobehub import identity, row_checks

CODES = {
    code.name: code
    for module in (
        raw,
        text,
        steps,
        tools,
        todos,
        usage,
        metadata,
        ending,
        adapter,
        row_checks,
        identity,
    )
    for code in vars(module).values()
    if isinstance(code, Code)
}
