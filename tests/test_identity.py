import json
import pickle
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetero_lab._util.errors import TraceError
from hetero_lab.lobehub.identity import check_env_keys, identity

TRACES = Path(__file__).parents[1] / "traces"
ENV, BASH = shutil.which("env"), shutil.which("bash")


def env(**values):
    return {f"LOBEHUB_{name}": value for name, value in values.items() if value is not None}


IDS = ["AGENT_ID", "ASSISTANT_MESSAGE_ID", "WORKSPACE_ID", "TASK_ID", "TOPIC_ID", "OPERATION_ID"]
ANCESTOR = env(
    **{name: f"old-{name}" for name in IDS}, JWT="SECRET-old", SERVER="old", JWT_FILE="old.jwt"
)
REQUEST = {"agentId": "agt", "topicId": "tpc", "operationId": "op", "jwt": "SECRET-new"}


def child(**changes):
    right = {"AGENT_ID": "agt", "TOPIC_ID": "tpc", "OPERATION_ID": "op", "JWT": "SECRET-new"}
    return {"API_KEY": "SECRET-key"} | env(**right | changes)


def summary(result):
    return {
        (message.split()[0].removeprefix("LOBEHUB_"), severity, code.removeprefix("identity-"))
        for severity, code, message in result.findings["severity", "code", "message"].rows()
    }


def cli(*args):
    command = [sys.executable, "-c", "from hetero_lab.cli import main; main()", "identity"]
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True)


def test_a_clean_parent_passes_but_proves_no_clearing():
    clean, conflicting = identity({}, REQUEST, child()), identity(ANCESTOR, REQUEST, child())
    assert (clean.ok, clean.comment, clean.author, summary(clean)) == (True, "agent", "agt", set())
    assert len(clean.untested) == len(IDS)
    assert (summary(conflicting), conflicting.untested) == (set(), ())


def test_a_launcher_that_clears_nothing_leaks_every_id():
    result = identity(ANCESTOR, REQUEST, ANCESTOR)
    assert summary(result) == {(name, "error", "leaked") for name in [*IDS, "JWT", "JWT_FILE"]}
    assert (result.ok, result.author) == (False, "old-AGENT_ID")
    assert result.findings.schema == identity(child={}).findings.schema


@pytest.mark.parametrize(
    ("changes", "expected", "comment"),
    [
        ({"AGENT_ID": None}, ("AGENT_ID", "error", "missing"), "refused"),
        ({"AGENT_ID": " "}, ("AGENT_ID", "error", "missing"), "refused"),
        ({"AGENT_ID": "other"}, ("AGENT_ID", "error", "wrong"), "agent"),
        ({"TASK_ID": "other"}, ("TASK_ID", "error", "wrong"), "agent"),
        ({"JWT": "SECRET-other"}, ("JWT", "error", "wrong"), "agent"),
        ({"JWT": None}, ("JWT", "warning", "missing"), "agent"),
    ],
)
def test_one_fault_gives_one_finding(changes, expected, comment):
    result = identity(ANCESTOR, REQUEST, child(**changes))
    assert (summary(result), result.comment) == ({expected}, comment)


@pytest.mark.parametrize("agent", ["", None])
def test_a_dispatch_without_an_agent_is_rightly_refused(agent):
    result = identity(ANCESTOR, REQUEST | {"agentId": agent}, child(AGENT_ID=agent))
    assert (summary(result), result.comment) == (set(), "refused")


def test_a_value_shared_with_the_parent_is_no_leak_if_the_dispatch_has_it():
    assert summary(identity(child(), child(), child())) == set()


def test_less_evidence_concludes_less():
    leaky = child(AGENT_ID="old-AGENT_ID")
    assert summary(identity(None, REQUEST, leaky)) == {("AGENT_ID", "error", "wrong")}
    assert summary(identity(ANCESTOR, None, leaky)) == {("AGENT_ID", "warning", "leaked")}
    assert summary(identity(child=leaky)) == set()
    assert summary(identity(child=env(AGENT_ID="", JWT_FILE="a.jwt"))) == {
        ("AGENT_ID", "warning", "missing"),
        ("JWT_FILE", "warning", "wrong"),
    }


def test_a_raw_dump_vouches_only_for_topic_and_operation():
    meta = {"agentType": "codex", "startedAt": "", "topicId": "other", "operationId": "op"}
    assert summary(identity(None, meta, child())) == {("TOPIC_ID", "error", "wrong")}


@pytest.mark.parametrize(
    ("variables", "comment"),
    [
        (env(AGENT_ID=" a "), "agent"),
        (env(AGENT_ID="\x85"), "agent"),
        (env(AGENT_ID="\ufeff", TOPIC_ID="t"), "refused"),
        (env(OPERATION_ID=" "), "refused"),
        (env(TOPIC_ID=" ", OPERATION_ID=""), "user"),
        (env(TASK_ID="t", JWT="j"), "user"),
    ],
)
def test_who_authors_a_comment(variables, comment):
    assert identity(child=variables).comment == comment


@pytest.mark.parametrize(
    "variables",
    [
        child(JWT="SECRET-other", API_KEY="SECRET"),
        child(AGENT_ID="Bearer SECRET-old"),
        child(TOPIC_ID="eyJhbGci.SECRET.sig"),
        child(TOPIC_ID="tpc\nAPI_KEY=SECRET"),
        child(SERVER="https://me:SECRET@example.test/?token=SECRET"),
    ],
)
def test_secrets_are_neither_shown_nor_kept(variables):
    result = identity(ANCESTOR, REQUEST | {"serverUrl": "new", "prompt": "SECRET"}, variables)
    assert not result.ok
    assert b"SECRET" not in pickle.dumps(result)
    assert "SECRET" not in f"{result}{result.findings.rows()}{result.variables.rows()}"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"LOBEHUB_JWT": "SECRET', "not one JSON object"),
        ('["SECRET"]', "not one JSON object"),
        ('{"LOBEHUB_JWT": ["SECRET"]}', "not text"),
        ('{"agentId": "SECRET"}', "not an environment"),
        ("SECRET", "neither JSON nor"),
        ('export LOBEHUB_JWT="SECRET', "never closed"),
        ("LOBEHUB_JWT=SECRET\nNOTES=a\nLOBEHUB_JWT=SECRET2", "env -0"),
    ],
)
def test_unusable_snapshots_are_explained_without_their_content(tmp_path, content, complaint):
    (file := tmp_path.parent / "unusable").write_text(content)
    with pytest.raises(TraceError, match=complaint) as raised:
        identity(child=file)
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None


def test_wrong_arguments_are_explained():
    with pytest.raises(TraceError, match="no file") as raised:
        identity(child="LOBEHUB_JWT=SECRET")
    assert "SECRET" not in str(raised.value)
    with pytest.raises(TraceError, match=r"parent snapshot from nowhere\.env"):
        identity("nowhere.env", child={})
    with pytest.raises(TraceError, match="child snapshot is required"):
        identity(ANCESTOR, REQUEST)
    with pytest.raises(TraceError, match="none of agentId"):
        identity(None, {"request": REQUEST}, child())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "content",
    [
        "KEY=-----BEGIN\nabc def\n-----END\nLOBEHUB_AGENT_ID=é=1\nmy.key=x\n",
        '# saved\ndeclare -x OLDPWD\nexport A=1 LOBEHUB_AGENT_ID="é=1"; declare -- B=2\n',
        'export LOBEHUB_AGENT_ID=é=1\ndeclare -- LOBEHUB_TASK_ID="not exported"',
        '{\n"LOBEHUB_AGENT_ID": "é=1",\n"LOBEHUB_TASK_ID": null}',
    ],
)
def test_files_in_any_form_and_encoding(tmp_path, content, encoding):
    (tmp_path / "child").write_text(content, encoding=encoding, newline="\r\n")
    assert identity(None, {"agentId": "é=1"}, tmp_path / "child").ok


values = st.lists(
    st.sampled_from([*"'\"\\\n\t$`#;= é7\x1b\x85\u2028", "\nexport LOBEHUB_TASK_ID=x\n", "\\n"])
    | st.characters(codec="utf-8", exclude_characters="\0\r")
).map("".join)


@pytest.mark.parametrize(
    "command", [[ENV, "-0"], [BASH, "--norc", "-c", "export -p"], ["/bin/sh", "-c", "export -p"]]
)
@given(agent=values, other=values)
def test_values_survive_the_tools_that_print_them(tmp_path_factory, command, agent, other):
    file = tmp_path_factory.getbasetemp() / "printed.env"
    variables = {"A": other, "LOBEHUB_AGENT_ID": agent, "Z": other}
    file.write_bytes(subprocess.check_output(command, env=variables))
    try:
        assert identity(None, {"agentId": agent}, file).ok
    except TraceError as error:  # never a wrong value, and never for an ordinary one
        assert "env -0" in str(error) and command[-1] == "export -p"
        assert not agent.isprintable() or not agent.isascii() or {*"$`"} & {*agent} or "'" in other
        return
    assert not identity(None, {"agentId": agent + "x"}, file).ok


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        (["AGENT_ID", "OPERATION_ID", "TOPIC_ID"], []),
        (["AGENT_ID"], []),
        (["JWT"], []),
        (["OPERATION_ID", "TOPIC_ID"], ["identity-missing"]),
        (["AGENT_ID", "TASK_ID", "WORKSPACE_ID"], ["identity-wrong"]),
    ],
)
def test_env_keys_give_only_warnings(names, codes):
    findings = check_env_keys({"envKeys": [f"LOBEHUB_{name}" for name in names]})
    assert [(found.code, found.severity) for found in findings] == [(c, "warning") for c in codes]


def test_env_keys_raise_no_false_alarm():
    metas = [json.loads(file.read_text()) for file in TRACES.glob("*/*/meta.json")]
    assert metas
    for meta in [*metas, {}, {"envKeys": "LOBEHUB_TOPIC_ID"}, {"envKeys": [{}, None]}]:
        assert check_env_keys(meta) == []


def test_the_command_exits_1_on_an_error(tmp_path):
    snapshots = {"parent": ANCESTOR, "dispatch": REQUEST, "child": child(TASK_ID="old-TASK_ID")}
    for role, snapshot in snapshots.items():
        (tmp_path / role).write_text(json.dumps(snapshot))
    options = [f"--{role}={tmp_path / role}" for role in snapshots]

    leaked = cli(*options)
    assert leaked.returncode == 1
    assert "error identity-leaked LOBEHUB_TASK_ID" in leaked.stdout
    (row,) = json.loads(cli(*options, "--format", "json").stdout)
    assert row["code"] == "identity-leaked"

    (tmp_path / "child").write_text(json.dumps(child(AGENT_ID="\x1b[2J\x9b")))
    assert all(line.isprintable() for line in cli(*options).stdout.split("\n"))
    (tmp_path / "child").write_text(json.dumps(child()))
    assert cli(*options).returncode == 0
    assert cli(*options[:2]).returncode == 2


def test_the_command_reads_env_keys_from_a_trace(tmp_path):
    (tmp_path / "stdout.jsonl").touch()
    (tmp_path / "meta.json").write_text('{"agentType": "codex", "envKeys": ["LOBEHUB_TOPIC_ID"]}')
    done = cli(tmp_path)
    assert done.returncode == 0
    assert "identity-missing" in done.stdout
    assert "cannot rule out a leak" in done.stdout
    (row,) = json.loads(cli(tmp_path, "--format", "json").stdout)
    assert (row["session"], row["severity"]) == (tmp_path.name, "warning")
