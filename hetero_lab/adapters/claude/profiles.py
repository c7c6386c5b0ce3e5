"""Where the agents that share Claude Code's protocol differ."""

from typing import NamedTuple

from hetero_lab.adapters.sign_in import GUIDES, SIGNED_OUT


class Profile(NamedTuple):
    agent: str = "claude-code"
    signed_out: str = SIGNED_OUT + "|not logged in|please run /login"
    host_ends_run: bool = False  # the process outlives a `result` line
    reliable_message_ids: bool = True  # the blocks of one message share its id
    repeats_init: bool = True
    tracks_todos: bool = True
    classifies_api_errors: bool = True


PROFILES = {
    "claude-code": Profile(),
    "claude-code-sdk": Profile(host_ends_run=True),
    "codebuddy": Profile(
        "codebuddy",
        GUIDES["codebuddy"].pattern,
        reliable_message_ids=False,
        repeats_init=False,
        tracks_todos=False,
        classifies_api_errors=False,
    ),
    "qoder": Profile(),
}
