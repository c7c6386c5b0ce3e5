"""Every code that a check can report."""

from hetero_lab.checks import dispatch, persistence, raw
from hetero_lab.checks.adapter import ending, source, steps, text, tools, usage
from hetero_lab.checks.finding import Code

CODES = {
    code.name: code
    for module in (raw, text, steps, tools, usage, ending, source, persistence, dispatch)
    for code in vars(module).values()
    if isinstance(code, Code)
}
