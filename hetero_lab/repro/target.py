"""Choosing the session and the finding that a fixture is for."""

from difflib import get_close_matches

from hetero_lab.checks.catalog import CODES
from hetero_lab.checks.finding import Finding
from hetero_lab.errors import TraceError
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.sources.session import Session

_NOT_IN_THE_LINES = ("session-unreadable", "side-file-unreadable", "dump-incomplete")
_LINES_LISTED = 8


def choose(corpus: Corpus, code: str | None, line: int | None) -> tuple[Session, Finding]:
    """The first with this code, errors before warnings; else the first error. On a line, any."""
    check_code(code)
    found = [
        (session, finding)
        for session, summary in zip(corpus.sessions, corpus.summaries(), strict=True)
        for finding in summary.findings
        if _is_in_the_lines(finding.code)
    ]
    of_code = [(session, finding) for session, finding in found if code in (None, finding.code)]
    for session, finding in sorted(of_code, key=lambda pair: pair[1].severity != "error"):
        if finding.line == line if line is not None else code or finding.severity == "error":
            return session, finding
    if of_code and line is not None:
        lines = list(dict.fromkeys(str(finding.line) for _, finding in of_code if finding.line))
        elsewhere = f" Try line {', '.join(lines[:_LINES_LISTED])}." if lines else ""
        raise TraceError(f"Line {line} has no {code or 'finding'}.{elsewhere}")
    others = ", ".join(dict.fromkeys(finding.code for _, finding in found))
    raise TraceError(
        f"There is no {code or 'error'} here with this adapter. "
        + (f"Name one of the findings ({others}), or export" if others else "You can export")
        + " a range, with lines=(A, B) or --lines A-B."
    )


def choose_range(
    corpus: Corpus, code: str | None, line: int | None, lines: tuple[int, int]
) -> tuple[Session, Finding | None]:
    """A range needs no finding, but goes by one of this code if it holds any."""
    check_code(code)
    first, last = lines
    if not 1 <= first <= last:
        raise TraceError(f"{first}-{last} is no range: give the first line, from 1, then the last.")
    if len(corpus.sessions) == 1:
        session, findings = corpus.sessions[0], corpus.summaries()[0].findings
    elif code:
        session = choose(corpus, code, line)[0]
        findings = corpus.summaries()[corpus.index_of(session.name)].findings
    else:
        raise TraceError(
            f"A range of lines needs one session, and there are {len(corpus.sessions)}. "
            "Narrow to one, with t[session] or its path."
        )
    within = (f for f in findings if f.code == code and first <= (f.line or 0) <= last)
    return session, next((finding for finding in within if line in (None, finding.line)), None)


def check_code(code: str | None) -> None:
    if code is None:
        return
    if code not in CODES:
        near = get_close_matches(code, CODES, 3, 0.5) or CODES
        raise TraceError(f"No finding is called {code!r}. There are: {', '.join(near)}.")
    if not _is_in_the_lines(code):
        raise TraceError(f"{code} is not about the lines of a trace, so no fixture can show it.")


def _is_in_the_lines(code: str) -> bool:
    return CODES[code].layer != "dispatch" and code not in _NOT_IN_THE_LINES
