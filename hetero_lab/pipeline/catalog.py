"""Every code that a check can report."""

from hetero_lab.checks import adapter, ending, raw, steps, text, tools, usage
from hetero_lab.checks.finding import Code
from hetero_lab.lobehub import identity_checks, row_checks

CODES = {
    code.name: code
    for module in (raw, text, steps, tools, usage, ending, adapter, row_checks, identity_checks)
    for code in vars(module).values()
    if isinstance(code, Code)
}
