"""This module recognises that an agent is signed out, and builds LobeHub's guide for it."""

from typing import NamedTuple

SIGNED_OUT = (
    r"failed to authenticate|invalid authentication credentials|authentication[_ ]error"
    r"|not authenticated|\bunauthorized\b|\b401\b"
)
_RENEW = "Sign in again or refresh its credentials"


class SignInGuide(NamedTuple):
    name: str
    command: str
    advice: str
    docs_url: str
    own_pattern: str = ""

    @property
    def message(self) -> str:
        return f"{self.name} could not authenticate. {self.advice}, then retry."

    @property
    def pattern(self) -> str:
        common = SIGNED_OUT + "|no api key found|no models available"
        return f"{common}|{self.own_pattern}" if self.own_pattern else common


GUIDES = {
    "amp": SignInGuide(
        "Amp",
        "amp",
        "Run `amp login` or configure AMP_API_KEY",
        "https://ampcode.com/manual",
        "please (?:log|sign) in|amp_api_key",
    ),
    "claude-code": SignInGuide(
        "Claude Code",
        "claude",
        _RENEW,
        "https://docs.anthropic.com/en/docs/claude-code/setup",
        "not logged in",
    ),
    "codebuddy": SignInGuide(
        "CodeBuddy",
        "codebuddy",
        "Run `codebuddy`, use `/login`",
        "https://www.codebuddy.ai/docs/cli/installation",
        "authentication required|please use /login|not logged in",
    ),
    "codex": SignInGuide(
        "Codex", "codex", _RENEW, "https://github.com/openai/codex#installing-and-running-codex-cli"
    ),
    "cursor": SignInGuide(
        "Cursor",
        "agent",
        "Run `agent login`",
        "https://cursor.com/docs/cli/installation",
        "authentication required|not logged in",
    ),
    "grok-build": SignInGuide(
        "Grok Build",
        "grok",
        "Run `grok login`",
        "https://docs.x.ai/build/overview",
        "authentication required|no cached auth token found|session expired|run `grok login`",
    ),
    "kimi-code": SignInGuide(
        "Kimi Code",
        "kimi",
        "Run `kimi`, use `/login`",
        "https://moonshotai.github.io/kimi-code/en/",
        "no model configured",
    ),
    "opencode": SignInGuide(
        "OpenCode",
        "opencode",
        _RENEW,
        "https://opencode.ai/docs",
        "authentication|invalid.*(?:credential|token|key)",
    ),
    "pi": SignInGuide(
        "Pi",
        "pi",
        "Run `pi`, use `/login`",
        "https://github.com/earendil-works/pi",
        "invalid (?:authentication )?(?:credentials?|tokens?|api keys?)",
    ),
    "qoder": SignInGuide(
        "Qoder",
        "qodercli",
        "Run `qodercli login`",
        "https://docs.qoder.com/cli/auth.md",
        "not logged in|please run /login",
    ),
    "trae": SignInGuide(
        "TRAE CLI",
        "traecli",
        "Sign in through TRAE Enterprise",
        "https://docs.volcengine.com/docs/86677/2387326?lang=zh",
        "authentication required|not logged in|please (?:log|sign) in",
    ),
}
