"""A dispatched run must get its own `LOBEHUB_*` identity, and not that of an ancestor."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from hetero_lab._util.errors import TraceError
from hetero_lab._util.javascript import trim
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, as_list, excerpt, loads, well_formed
from hetero_lab.checks.finding import Code, Finding

if TYPE_CHECKING:
    import polars as pl

IDENTITY_LEAKED = Code(
    "identity-leaked",
    "dispatch",
    "error",
    "The child has the launcher's own value of a `LOBEHUB_*` variable, not the dispatch's.",
    "Remove the inherited variable in the launcher before it applies the dispatch's values.",
)
IDENTITY_MISSING = Code(
    "identity-missing",
    "dispatch",
    "error",
    "The child lacks a `LOBEHUB_*` value that the dispatch supplied.",
    "Check that the launcher copies this field of the request into the child's environment.",
)
IDENTITY_WRONG = Code(
    "identity-wrong",
    "dispatch",
    "error",
    "The child has a `LOBEHUB_*` value that the dispatch did not supply.",
    "Find what sets it: the launcher's own environment, a shell profile or the agent's settings.",
)

AGENT = "LOBEHUB_AGENT_ID"
ASSISTANT_MESSAGE = "LOBEHUB_ASSISTANT_MESSAGE_ID"
WORKSPACE = "LOBEHUB_WORKSPACE_ID"
TASK = "LOBEHUB_TASK_ID"
TOPIC = "LOBEHUB_TOPIC_ID"
OPERATION = "LOBEHUB_OPERATION_ID"
JWT = "LOBEHUB_JWT"
SERVER = "LOBEHUB_SERVER"
JWT_FILE = "LOBEHUB_JWT_FILE"

IDS = (AGENT, ASSISTANT_MESSAGE, WORKSPACE, TASK, TOPIC, OPERATION)
AUTHENTICATION = (JWT, SERVER)
VARIABLES = (*IDS, *AUTHENTICATION, JWT_FILE)

Comment = Literal["agent", "user", "refused"]

_JWT_SHAPE = re.compile(r"eyJ[\w-]*\.[\w-]+\.")
_URL_SECRETS = re.compile(r"(?<=//).*(?=@)|^[^/]*(?=@)|(?<=[?#]).*")
_JWT_FILE_RISK = f"It takes priority over {JWT}."

SavedEnvironment = Mapping[str, object] | str | os.PathLike[str]

_DECLARES = re.compile(r"(?:\s|#.*)*+(?=(?:export|declare|typeset)[ \t])")
_QUOTE_IN_ESCAPES = re.compile(r"=\$'(?:[^'\\]|\\[^'])*+\\'")
_LONGEST_EXPORT = 1 << 18  # shlex is slow on long words

REQUEST_KEYS = {
    "agentId": AGENT,
    "assistantMessageId": ASSISTANT_MESSAGE,
    "workspaceId": WORKSPACE,
    "taskId": TASK,
    "topicId": TOPIC,
    "operationId": OPERATION,
    "jwt": JWT,
    "serverUrl": SERVER,
}


@dataclass(frozen=True, repr=False)  # the values include tokens
class _Environments:
    """In `dispatch`, an empty value was not supplied, and an absent one is unknown."""

    parent: Mapping[str, str]
    dispatch: Mapping[str, str]
    child: Mapping[str, str]

    def shown(self, name: str, value: str) -> str:
        """This returns a value without anything that may be a credential."""
        sides = {"dispatch": self.dispatch, "parent": self.parent, "child": self.child}
        for side, variables in sides.items():
            token = variables.get(JWT)
            if token and (token == value or (name != JWT and len(token) > 8 and token in value)):
                return f"<{side}'s token>"
        if _JWT_SHAPE.search(value):
            return "<a token>"
        # Further lines may be other variables, swallowed by a stray quote.
        value = re.sub(r"(?<=\n).+", "…", well_formed(value), flags=re.DOTALL)
        return _URL_SECRETS.sub("…", value) if name == SERVER else value

    def quoted(self, name: str, value: str) -> str:
        return excerpt(self.shown(name, value), 100)


def _comment_outcome(child: Mapping[str, str]) -> Comment:
    """`lh task comment` trims the agent and topic ids, but not the operation id."""
    if trim(child.get(AGENT, "")):
        return "agent"
    in_a_run = trim(child.get(TOPIC, "")) or child.get(OPERATION)
    return "refused" if in_a_run else "user"


def _against_dispatch(name: str, sides: _Environments) -> Finding | None:
    wanted, got = sides.dispatch[name], sides.child.get(name, "")
    if got == wanted:
        return None
    supplied = f"the dispatch supplied {sides.quoted(name, wanted) if wanted else 'none'}."
    if name == JWT_FILE:
        supplied = f"it should be unset. {_JWT_FILE_RISK}"
    if got and got == sides.parent.get(name):
        return IDENTITY_LEAKED.at(
            None, f"{name} is {sides.quoted(name, got)}, as in the parent; {supplied}"
        )
    if wanted and not trim(got):
        message = f"{name} is {'blank' if name in sides.child else 'unset'}; {supplied}"
        if name in AUTHENTICATION:
            hint = "Fine if it was cleared on purpose: authentication does not decide the author."
            return IDENTITY_MISSING.at(None, message, severity="warning", hint=hint)
        return IDENTITY_MISSING.at(None, message)
    return IDENTITY_WRONG.at(None, f"{name} is {sides.quoted(name, got)}; {supplied}")


def _without_dispatch(name: str, sides: _Environments) -> Finding | None:
    """These are only suspicions, as the dispatch may have asked for just this."""
    got = sides.child.get(name, "")
    hint = "Add the dispatch request to settle it."
    if name == AGENT and not trim(got):
        if name not in sides.child and _comment_outcome(sides.child) == "user":
            return None
        state = "blank" if name in sides.child else "unset, though the run has other ids"
        return IDENTITY_MISSING.at(None, f"{name} is {state}.", severity="warning", hint=hint)
    if not got or name in AUTHENTICATION:
        return None
    value = f"{name} is {sides.quoted(name, got)}"
    if got == sides.parent.get(name):
        message = f"{value}, as in the parent."
        return IDENTITY_LEAKED.at(None, message, severity="warning", hint=hint)
    if name == JWT_FILE:
        return IDENTITY_WRONG.at(None, f"{value}. {_JWT_FILE_RISK}", severity="warning")
    return None


def check_env_keys(meta: Object) -> list[Finding]:
    """A trace has only the names that the app set: no values, and nothing that was inherited."""
    names = as_list(meta.get("envKeys"))
    findings = []
    run_ids = [name for name in (TOPIC, OPERATION) if name in names]
    if run_ids and AGENT not in names:
        findings.append(
            IDENTITY_MISSING.at(
                None,
                f"envKeys has {' and '.join(run_ids)} but no {AGENT}: the app supplied no author, "
                "so `lh task comment` is refused or takes an inherited id.",
                severity="warning",
                hint="Save `env -0` in the agent's shell and give it to `hetero-lab identity`.",
            )
        )
    if configured := [name for name in (ASSISTANT_MESSAGE, WORKSPACE, TASK) if name in names]:
        findings.append(
            IDENTITY_WRONG.at(
                None,
                f"envKeys has {' and '.join(configured)}, set by the agent's configuration "
                "and not for this run.",
                severity="warning",
                hint="Remove it from the agent's variables, unless every run should share it.",
            )
        )
    return findings


class Variable(NamedTuple):
    """The values hold no credentials, and are null where they are unset or unknown."""

    variable: str
    parent: str | None
    dispatch: str | None
    child: str | None
    status: str


@dataclass(frozen=True, repr=False)
class Identity:
    """This is the outcome of an identity check. It holds no token."""

    comment: Comment
    author: str | None
    rows: tuple[Variable, ...]
    found: tuple[Finding, ...]
    untested: tuple[str, ...]  # these are right, but the parent had no other value to leak

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.found)

    @property
    def findings(self) -> "pl.DataFrame":
        return findings_frame(self.found)

    @property
    def variables(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self.rows, dict.fromkeys(Variable._fields, pl.String), orient="row")

    def __repr__(self) -> str:
        outcome = {
            "agent": f"would post as the agent {_cell(self.author)}",
            "user": "would post as the user",
            "refused": "would be refused: the run has no agent author",
        }
        sections = [
            f"`lh task comment` {outcome[self.comment]}.",
            _table([row for row in self.rows if any((row.parent, row.dispatch, row.child))]),
            "\n".join(f"{f.severity} {f.code} {f.message}\n  {f.hint}" for f in self.found)
            or "No findings.",
        ]
        if self.untested:
            names = ", ".join(name.removeprefix("LOBEHUB_") for name in self.untested)
            sections.append(f"No conflicting parent value, so a leak could not show in: {names}.")
        return safe("\n\n".join(filter(None, sections)))


def identity(
    parent: SavedEnvironment | None = None,
    dispatch: SavedEnvironment | None = None,
    child: SavedEnvironment | None = None,
) -> Identity:
    """Find leaked, missing and wrong `LOBEHUB_*` values, and who would author a comment.

    `parent` is the launcher's environment, `dispatch` the request, and `child` the environment
    of the run. Each is a dict or the path of a file with JSON or `env` output. Only `child` is
    required; with less evidence, less is concluded.
    """
    if child is None:
        raise TraceError("The child snapshot is required: save `env -0` in the dispatched run.")
    sides = _Environments(
        parent={} if parent is None else _environment(parent, "parent"),
        dispatch={} if dispatch is None else _request(dispatch),
        child=_environment(child, "child"),
    )
    found = {
        name: (_against_dispatch if name in sides.dispatch else _without_dispatch)(name, sides)
        for name in VARIABLES
    }
    rows = {name: _row(name, sides, found[name]) for name in VARIABLES}
    comment = _comment_outcome(sides.child)
    return Identity(
        comment=comment,
        author=(rows[AGENT].child or "").strip() if comment == "agent" else None,
        rows=tuple(rows.values()),
        found=tuple(filter(None, found.values())),
        untested=tuple(
            name
            for name in IDS
            if rows[name].status == "ok"
            and sides.parent.get(name, "") in ("", sides.dispatch[name])
        ),
    )


def findings_frame(findings: Sequence[Finding], **leading: Sequence[str]) -> "pl.DataFrame":
    import polars as pl

    names = ("layer", "severity", "code", "line", "message", "hint")
    columns = leading | {name: [getattr(found, name) for found in findings] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String) | {"line": pl.Int64})


def _environment(snapshot: SavedEnvironment, role: str) -> dict[str, str]:
    entries = _read_snapshot(snapshot, role)
    if entries.keys() & {"agentType", "envKeys", *REQUEST_KEYS}:
        raise TraceError(
            f"The {role} snapshot is a request or a trace's meta.json, not an environment. "
            "The order is parent, dispatch, child; for a trace, run `hetero-lab identity PATH`."
        )
    return _known_variables(entries, role)


def _request(snapshot: SavedEnvironment) -> dict[str, str]:
    entries = _read_snapshot(snapshot, "dispatch")
    named = {REQUEST_KEYS.get(key, key): value for key, value in entries.items()}
    if named and named.keys().isdisjoint(VARIABLES):
        raise TraceError(
            f"The dispatch has none of {', '.join(REQUEST_KEYS)}, nor their LOBEHUB_* variables."
        )
    supplied = {name: value for name, value in _known_variables(named, "dispatch").items() if value}
    if entries.keys() >= {"agentType", "startedAt"}:  # a raw dump's meta.json omits the other ids
        return supplied
    # Requests are often saved without their credentials, so those stay unknown when absent.
    return dict.fromkeys(IDS, "") | supplied | {JWT_FILE: ""}


def _known_variables(entries: Mapping[str, object], role: str) -> dict[str, str]:
    known = {name: entries[name] for name in VARIABLES if entries.get(name) is not None}
    for name, value in known.items():
        if type(value) not in (str, int):
            raise TraceError(f"In the {role} snapshot, the value of {name} is not text.")
    return {name: str(value) for name, value in known.items()}


def _read_snapshot(snapshot: SavedEnvironment, role: str) -> Mapping[str, object]:
    """Snapshots hold credentials, so no error quotes their content."""
    if isinstance(snapshot, Mapping):
        return snapshot
    if not isinstance(snapshot, str | os.PathLike):
        raise TraceError(f"The {role} snapshot must be a dict or a path.")
    path = os.fspath(snapshot)
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", "not a path")
        if re.search(r"[=\n{]", path):  # the snapshot itself, given in place of its path
            path, problem = "the text given", "it is no file. Save it to one, or pass a dict"
    else:
        try:
            return _parse(content.decode(json.detect_encoding(content), "replace"))
        except ValueError as error:
            problem = str(error)
    # Raised out here so that it does not carry the first error, and the content with it.
    raise TraceError(f"Cannot read the {role} snapshot from {path}: {problem}.")


def _parse(text: str) -> Mapping[str, object]:
    if not text.strip():  # `env | grep LOBEHUB_` in a clean shell
        return {}
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            if isinstance(parsed := loads(text), dict):
                return parsed
        raise ValueError("it starts like JSON, but is not one JSON object")
    if "\0" in text:
        return _assignments(text.split("\0"))
    text = text.replace("\r\n", "\n")
    if start := _DECLARES.match(text):
        return _exported(text[start.end() :])
    # Nothing marks where a value of several lines ends. Its first line is all that is surely its.
    return _assignments(text.split("\n"))


def _assignments(entries: list[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or not re.fullmatch(r"\S+", name):
            continue
        if variables.setdefault(name, value) != value and re.fullmatch("LOBEHUB_[A-Z_]+", name):
            raise ValueError(
                f"{name} has two values, one perhaps a line of another variable. Use `env -0`"
            )
    if not variables:
        raise ValueError("it is neither JSON nor the output of `env` or `export -p`")
    return variables


def _exported(text: str) -> dict[str, str]:
    """`shlex` does not know the escapes of bash, so values that need them are refused."""
    advice = "Save the snapshot with `env -0`"
    if len(text) > _LONGEST_EXPORT or _QUOTE_IN_ESCAPES.search(text):
        raise ValueError(f"this output of `export -p` cannot be read exactly. {advice}")
    words = shlex.shlex(text, posix=True, punctuation_chars=";")
    words.whitespace_split, words.commenters = True, ""
    variables, is_exported = {}, False
    try:
        for word in words:
            name, equals, value = word.partition("=")
            if word in ("export", "declare", "typeset"):
                is_exported = word == "export"
            elif word.startswith("-"):
                is_exported |= "x" in word
            elif equals and is_exported:
                variables[name] = value
    except ValueError:
        raise ValueError("a quote is never closed") from None
    for name in VARIABLES:
        if re.search(r"^\$|\\[$`]", variables.get(name, "")):
            raise ValueError(f"{name} is written with shell escapes. {advice}")
    return variables


def _row(name: str, sides: _Environments, finding: Finding | None) -> Variable:
    def shown(value: str | None) -> str | None:
        return value and sides.shown(name, value)

    if finding:
        status = finding.code.removeprefix("identity-")
    else:
        status = "ok" if name in sides.dispatch else "not checked"
    return Variable(
        name,
        shown(sides.parent.get(name)),
        shown(sides.dispatch.get(name) or None),
        shown(sides.child.get(name)),
        status,
    )


def _table(rows: list[Variable]) -> str:
    if not rows:
        return ""
    lines = [[_cell(value) for value in row] for row in (Variable._fields, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: str | None) -> str:
    if value is None:
        return "-"
    is_plain = value and value.isprintable() and value == value.strip()
    return value if is_plain else repr(value)
