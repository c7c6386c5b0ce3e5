"""This script stands in for an agent's CLI. It plays a trace, and notes how it was started.

PLAY is the trace folder and SEEN the file for the notes. With PAUSE_AFTER, it stops after that
many bytes until a signal comes; on SIGINT it plays the rest, as Claude Code does.
"""

import json
import os
import signal
import sys
from pathlib import Path

trace = Path(os.environ["PLAY"])
seen = {
    "args": sys.argv[1:],
    "cwd": str(Path.cwd()),
    "stdin": sys.stdin.buffer.read().decode(),
    "env": dict(os.environ),
    "pid": os.getpid(),
}
Path(os.environ["SEEN"]).write_text(json.dumps(seen))

sys.stderr.buffer.write(b"\xff flood\n" * int(os.environ.get("FLOOD", 0)))
sys.stderr.buffer.write((trace / "stderr.log").read_bytes())
stdout = (trace / "stdout.jsonl").read_bytes()
if pause := int(os.environ.get("PAUSE_AFTER", 0)):
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    sys.stdout.buffer.write(stdout[:pause])
    sys.stdout.buffer.flush()
    signal.alarm(120)  # so that a failed test leaves no process behind
    signal.sigwait({signal.SIGINT})
sys.stdout.buffer.write(stdout[pause:])
sys.exit(json.loads((trace / "exit.json").read_text())["code"])
