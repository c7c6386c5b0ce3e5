"""Compare the environment of a dispatched run with its launcher's and with the request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab.checks.finding import Finding
from hetero_lab.lobehub import identity_checks as rules
from hetero_lab.lobehub.environment import Snapshot, read_snapshot

if TYPE_CHECKING:
    import polars as pl

REQUEST_KEYS = {
    "agentId": rules.AGENT,
    "assistantMessageId": rules.ASSISTANT_MESSAGE,
    "workspaceId": rules.WORKSPACE,
    "taskId": rules.TASK,
    "topicId": rules.TOPIC,
    "operationId": rules.OPERATION,
    "jwt": rules.JWT,
    "serverUrl": rules.SERVER,
}


class Variable(NamedTuple):
    """Values are as they may be shown, and null where unset or unknown."""

    variable: str
    parent: str | None
    dispatch: str | None
    child: str | None
    status: str


@dataclass(frozen=True, repr=False)
class Identity:
    """The outcome of an identity check. It holds no token."""

    comment: rules.Comment
    author: str | None
    rows: tuple[Variable, ...]
    found: tuple[Finding, ...]
    untested: tuple[str, ...]
    """Ids that are right, but that the parent had no other value to leak into."""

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
    parent: Snapshot | None = None, dispatch: Snapshot | None = None, child: Snapshot | None = None
) -> Identity:
    """Find leaked, missing and wrong `LOBEHUB_*` values, and who would author a comment.

    `parent` is the launcher's environment, `dispatch` the request, and `child` the environment
    of the run. Each is a dict or the path of a file with JSON or `env` output. Only `child` is
    required; with less evidence, less is concluded.
    """
    if child is None:
        raise TraceError("The child snapshot is required: save `env -0` in the dispatched run.")
    evidence = rules.Evidence(
        parent={} if parent is None else _environment(parent, "parent"),
        dispatch={} if dispatch is None else _request(dispatch),
        child=_environment(child, "child"),
    )
    found = {name: rules.check_variable(name, evidence) for name in rules.VARIABLES}
    rows = {name: _row(name, evidence, found[name]) for name in rules.VARIABLES}
    comment = rules.comment_outcome(evidence.child)
    return Identity(
        comment=comment,
        author=(rows[rules.AGENT].child or "").strip() if comment == "agent" else None,
        rows=tuple(rows.values()),
        found=tuple(filter(None, found.values())),
        untested=tuple(
            name
            for name in rules.IDS
            if rows[name].status == "ok"
            and evidence.parent.get(name, "") in ("", evidence.dispatch[name])
        ),
    )


def findings_frame(findings: Sequence[Finding], **leading: Sequence[str]) -> "pl.DataFrame":
    import polars as pl

    names = ("layer", "severity", "code", "line", "message", "hint")
    columns = leading | {name: [getattr(found, name) for found in findings] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String) | {"line": pl.Int64})


def _environment(snapshot: Snapshot, role: str) -> dict[str, str]:
    entries = read_snapshot(snapshot, role)
    if entries.keys() & {"agentType", "envKeys", *REQUEST_KEYS}:
        raise TraceError(
            f"The {role} snapshot is a request or a trace's meta.json, not an environment. "
            "The order is parent, dispatch, child; for a trace, run `hetero-lab identity PATH`."
        )
    return _known_variables(entries, role)


def _request(snapshot: Snapshot) -> dict[str, str]:
    entries = read_snapshot(snapshot, "dispatch")
    named = {REQUEST_KEYS.get(key, key): value for key, value in entries.items()}
    if named and named.keys().isdisjoint(rules.VARIABLES):
        raise TraceError(
            f"The dispatch has none of {', '.join(REQUEST_KEYS)}, nor their LOBEHUB_* variables."
        )
    supplied = {name: value for name, value in _known_variables(named, "dispatch").items() if value}
    if entries.keys() >= {"agentType", "startedAt"}:  # a raw dump's meta.json omits the other ids
        return supplied
    # Requests are often saved without their credentials, so those stay unknown when absent.
    return dict.fromkeys(rules.IDS, "") | supplied | {rules.JWT_FILE: ""}


def _known_variables(entries: Mapping[str, object], role: str) -> dict[str, str]:
    known = {name: entries[name] for name in rules.VARIABLES if entries.get(name) is not None}
    for name, value in known.items():
        if type(value) not in (str, int):
            raise TraceError(f"In the {role} snapshot, the value of {name} is not text.")
    return {name: str(value) for name, value in known.items()}


def _row(name: str, evidence: rules.Evidence, finding: Finding | None) -> Variable:
    def shown(value: str | None) -> str | None:
        return value and evidence.shown(name, value)

    if finding:
        status = finding.code.removeprefix("identity-")
    else:
        status = "ok" if name in evidence.dispatch else "not checked"
    return Variable(
        name,
        shown(evidence.parent.get(name)),
        shown(evidence.dispatch.get(name) or None),
        shown(evidence.child.get(name)),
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
