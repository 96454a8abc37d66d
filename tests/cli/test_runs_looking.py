"""`list`, `describe` and `history` against the real HTTP API, and the reading of JSON input."""

import io
import json
from typing import get_args

import pytest
from click.testing import CliRunner

from headrace_cli.claims import free_port
from headrace_cli.main import main
from headrace_cli.runs.looking import STATUSES
from headrace_cli.runs.shared import read_input
from headrace_schemas import events
from headrace_schemas.common import RunStatus
from projector.histories import NOON, PAYLOADS, Run
from projector.served import served_index

HOSTILE = "[red]\x1b[2J\x9b\u202e\x7f\r\n訂單"


@pytest.fixture
def index(tmp_path):
    with served_index(tmp_path) as served:
        yield served


def run(index, *arguments):
    return CliRunner().invoke(main, arguments, env={"HEADRACE_API_URL": index.url}, color=True)


def test_list_is_a_table_or_json_lines(index):
    index.write(*Run("order-1", tags=("vip",)).whole(), Run("order-2").start(), Run("x").reject())
    table = [line.split()[:3] for line in run(index, "list", "--prefix=order").stdout.splitlines()]
    assert table == [
        ["ID", "WORKFLOW", "STATUS"],
        ["order-2", "checkout", "running"],
        ["order-1", "checkout", "completed"],
    ]
    assert json.loads(run(index, "list", "--tag=vip", "--json").stdout)["workflow_id"] == "order-1"
    limited = run(index, "list", "--limit=2", "--json")
    assert len(limited.stdout.splitlines()) == 2
    assert "--limit 0" in limited.stderr
    assert len(run(index, "list", "--limit=0", "--json").stdout.splitlines()) == 3
    assert run(index, "list", "--status=failed").output == "No runs match.\n"


def test_every_status_can_be_asked_for():
    assert get_args(RunStatus) == STATUSES


def test_describe_says_why_a_run_is_stuck(index):
    order = Run("order-7")
    failed = events.AttemptFailed(1, "pack", 3, PAYLOADS.error("Jammed", "belt 2"), NOON + 1000)
    index.write(order.start({"site": "ams"}), order.call(1, "pack", "site-ams"), order.then(failed))
    text = run(index, "describe", "order-7").stdout
    assert "step 1: pack on queue site-ams, attempt 3 failed, retry at 2026-01-0" in text
    assert "last error Jammed: belt 2" in text
    assert json.loads(run(index, "describe", "order-7", "--json").stdout)["input"] == {
        "site": "ams"
    }


def test_history_has_a_line_for_each_event(index):
    index.write(*Run("order-7").whole(10**30))
    lines = run(index, "history", "order-7").stdout.splitlines()
    kinds = ["RunStarted", "ActivityScheduled", "ActivityCompleted", "RunClosed"]
    assert [line.split()[3] for line in lines] == kinds
    last = json.loads(run(index, "history", "order-7", "--json").stdout.splitlines()[-1])
    assert (last["seq"], last["fields"]["result"]) == (4, 10**30)


def test_users_text_cannot_steer_the_terminal(index):
    order = Run("id\u202e", workflow=HOSTILE, tags=(HOSTILE,))
    index.write(order.start(HOSTILE), order.close("failed", error=PAYLOADS.error(HOSTILE, HOSTILE)))
    for command in (["list"], ["describe", "id\u202e"], ["history", "id\u202e"]):
        for flags in ([], ["--json"]):
            text = run(index, *command, *flags).stdout
            assert text.replace("\n", "").isprintable()
            assert "[red]" in text and "訂單" in text
    assert json.loads(run(index, "describe", "id\u202e", "--json").stdout)["input"] == HOSTILE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["describe", "order-7"], "No run has the workflow id 'order-7'"),
        (["history", "order-7", "--domain=bank"], "serves the domain 'shop'"),
        (["list", f"--api-url=http://127.0.0.1:{free_port()}"], "Cannot reach the HTTP API"),
        (["list", "--api-url=127.0.0.1"], "http://"),
        (["start", "x", "--input", '{\n"a": }'], "line 2, column 6"),
        (["start", "x", "--input", "Ada"], "a string needs quotes"),
        (["signal", "x", "y", "--input", "[NaN]"], "NaN is not a JSON number"),
        (["start", "x", "--input", "[" * 100_000], "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_mistake_gets_one_line(index, arguments, message):
    result = run(index, *arguments)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_files_are_read_as_editors_save_them(encoding):
    saved = '{\r\n  "name": "Zoë"\r\n}\r\n'.encode(encoding)
    assert read_input(None, io.BytesIO(saved)) == {"name": "Zoë"}
