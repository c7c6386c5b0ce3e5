"""The error that a row is given, and whether the row's text merely repeats it."""

from hetero_lab.adapters.javascript import either, matches, regex, trim, truthy
from hetero_lab.adapters.sign_in import GUIDES
from hetero_lab.values import Object, as_text

_TRANSPORTS = {
    "claude-code-sdk": "claude-code",
    "codex-app-server": "codex",
    "cursor-acp": "cursor",
}
_GUIDE_KEYS = ("agentType", "code", "docsUrl", "installCommands")


def auth_guide_applies(agent: str, message: str) -> bool:
    """Whether the executor shows the sign-in guide for this message, whatever the adapter said."""
    guide = GUIDES.get(_TRANSPORTS.get(agent, agent))
    return guide is not None and matches(guide.pattern, message)


def row_error(agent: str, data: Object) -> Object:
    message = as_text(data.get("message"))
    if message is not None and auth_guide_applies(agent, message):
        agent = _TRANSPORTS.get(agent, agent)
        guide = GUIDES[agent]
        body = {
            "agentType": agent,
            "code": "auth_required",
            "command": guide.command,
            "docsUrl": guide.docs_url,
            "message": guide.message,
            "stderr": message,
        }
    elif message is not None and any(key in data for key in _GUIDE_KEYS):
        body = data
    else:
        body = {"message": message or "Agent execution failed"}
    return {"type": "AgentRuntimeError", "message": body["message"], "body": body}


def is_echo(text: str, error: Object, auth_code: str) -> bool:
    """The reducer and the executor spell the code for a sign-in error differently."""
    if not truthy(error.get("clearEchoedContent")) and error.get("code") != auth_code:
        return False
    reported = _collapsed(as_text(either(error.get("stderr"), error.get("message"))) or "")
    return bool(reported) and reported == _collapsed(text)


def _collapsed(text: str) -> str:
    return trim(regex(r"\s+").sub(" ", text))
