"""Checks that a dispatched run got its own `LOBEHUB_*` identity, and not an ancestor's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hetero_lab._util.values import Object, as_list, excerpt, well_formed
from hetero_lab.checks.finding import Code, Finding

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

# What JavaScript's trim() removes, which is not what str.strip() does.
_BLANK = re.compile("[\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]*")
_JWT_SHAPE = re.compile(r"eyJ[\w-]*\.[\w-]+\.")
_URL_SECRETS = re.compile(r"(?<=//).*(?=@)|^[^/]*(?=@)|(?<=[?#]).*")
_JWT_FILE_RISK = f"It takes priority over {JWT}."


@dataclass(frozen=True, repr=False)  # the values include tokens
class Environments:
    """In `dispatch`, an empty value was not supplied, and an absent one is unknown."""

    parent: Mapping[str, str]
    dispatch: Mapping[str, str]
    child: Mapping[str, str]

    def shown(self, name: str, value: str) -> str:
        """Return a value without anything that may be a credential."""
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


def comment_outcome(child: Mapping[str, str]) -> Comment:
    """Do as `lh task comment` does: trim the agent and topic ids, but not the operation id."""
    if not _is_blank(child.get(AGENT, "")):
        return "agent"
    in_a_run = not _is_blank(child.get(TOPIC, "")) or child.get(OPERATION)
    return "refused" if in_a_run else "user"


def check_variable(name: str, sides: Environments) -> Finding | None:
    if name in sides.dispatch:
        return _against_dispatch(name, sides)
    return _without_dispatch(name, sides)


def _against_dispatch(name: str, sides: Environments) -> Finding | None:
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
    if wanted and _is_blank(got):
        message = f"{name} is {'blank' if name in sides.child else 'unset'}; {supplied}"
        if name in AUTHENTICATION:
            hint = "Fine if it was cleared on purpose: authentication does not decide the author."
            return IDENTITY_MISSING.at(None, message, severity="warning", hint=hint)
        return IDENTITY_MISSING.at(None, message)
    return IDENTITY_WRONG.at(None, f"{name} is {sides.quoted(name, got)}; {supplied}")


def _without_dispatch(name: str, sides: Environments) -> Finding | None:
    """These are only suspicions, as the dispatch may have asked for just this."""
    got = sides.child.get(name, "")
    hint = "Add the dispatch request to settle it."
    if name == AGENT and _is_blank(got):
        if name not in sides.child and comment_outcome(sides.child) == "user":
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


def _is_blank(value: str) -> bool:
    return _BLANK.fullmatch(value) is not None
