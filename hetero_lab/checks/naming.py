"""How findings refer to steps and calls."""

from hetero_lab.wire.facts import MAIN, Call, Step


def name_step(step: Step) -> str:
    where = "" if step.scope == MAIN else f" of subagent {step.scope}"
    return f"step {step.number}{where}" + (f" ({step.message_id})" if step.message_id else "")


def name_call(call: Call) -> str:
    return f"{call.name or 'tool'} call {call.id}"
