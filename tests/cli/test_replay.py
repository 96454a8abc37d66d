"""`headrace replay` on exported histories. test_runs_acting.py has it on a domain."""

import asyncio
import json
from pathlib import Path

import pytest

from headrace.errors import SerializationError
from headrace.testing import Kit
from headrace_cli.apps import load_app
from headrace_cli.checks.replays import read_histories
from support.processes import headrace, only_error

DESK = Path(__file__).with_name("desk.py")


@pytest.fixture(scope="module")
def lines():
    """A closed run, an open one and one that has not begun."""

    async def export():
        async with Kit(load_app(str(DESK)), skip_time=False) as kit:
            runs = [await kit.client.start("tally", workflow_id=id) for id in ("closed", "open")]
            runs.append(await kit.client.start("edition", workflow_id="delayed", delay=3600))
            await kit.settle()
            await runs[0].update("add", 5)
            await runs[0].signal("named", "Ada")
            await runs[0].result()
            return [event.to_json().decode() for run in runs async for event in run.history()]

    return asyncio.run(export())


def replay(tmp_path, lines, *flags, change=""):
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))
    return headrace("replay", DESK, "runs.jsonl", *flags, cwd=tmp_path, env={"DESK_CHANGE": change})


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ("", {}),
        ("patched", {}),
        ("inserted", {"closed": "ReplayMismatch", "open": "ReplayMismatch"}),
        ("removed", {"delayed": "MissingCode"}),
    ],
)
def test_each_run_gets_a_verdict(tmp_path, lines, change, faults):
    result = replay(tmp_path, lines, "--json", change=change)
    errors = {it["workflow_id"]: it["error"] for it in map(json.loads, result.stdout.splitlines())}
    assert list(errors) == ["closed", "open", "delayed"]
    assert {id: error["type"] for id, error in errors.items() if error} == faults
    assert result.returncode == bool(faults)


def test_code_that_spins_is_stopped(tmp_path, lines):
    result = replay(tmp_path, [line for line in lines if '"open"' in line], change="spins")
    assert result.returncode == 1
    assert "WorkflowBlocked" in result.stdout


def test_a_history_with_a_gap_names_its_file(tmp_path, lines):
    assert "runs.jsonl: The history is not whole" in only_error(replay(tmp_path, lines[1:]))


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\r\n\r\n".join(["", *lines, ""]).encode("utf-8-sig"),
        lambda lines: "\r\n".join(lines).encode("utf-16"),
        lambda lines: b"".join(f"{line}\n".encode("utf-8-sig") for line in lines),
        lambda lines: "\n".join(lines[:2] + lines).encode(),
        lambda lines: "\n".join(json.dumps(json.loads(it), indent=2) for it in lines).encode(),
        lambda lines: f"[{','.join(lines)}]".encode(),
    ],
    ids=["blank lines", "utf-16", "joined", "exported twice", "pretty", "array"],
)
def test_exports_are_read_as_people_save_them(lines, save):
    histories = read_histories(save(lines))
    assert len(histories) == 3
    assert [event.to_json().decode() for events in histories for event in events] == lines


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (b'{"workflow_id": "cut', "Line 3 is not JSON"),
        (b"[" * 100_000, "Line 3 is not JSON"),
        (b'{"status": "completed"}', "Line 3 is not a history event"),
        (b"\xff", "not UTF-8"),
    ],
    ids=range(4),
)
def test_a_damaged_export_says_where(lines, tail, message):
    with pytest.raises(SerializationError, match=message):
        read_histories(lines[0].encode() + b"\n\n" + tail)


def test_an_empty_export_does_not_pass():
    with pytest.raises(SerializationError, match="no history"):
        read_histories(b"\r\n")
