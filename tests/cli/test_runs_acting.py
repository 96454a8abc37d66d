"""The operating commands against a whole domain."""

import json
import signal

import pytest

from support.processes import eventually, only_error


@pytest.fixture(scope="module")
def cluster(start_module_cluster):
    return start_module_cluster("support.greeter")


def output(cluster, *arguments):
    result = cluster.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_run_is_started_awaited_and_looked_up(cluster):
    (cluster.folder / "name.json").write_bytes('"Zoë"\r\n'.encode("utf-8-sig"))
    flags = ["--id=a/../b", "--input-file=name.json", "--tag=vip", "--wait"]
    assert output(cluster, "start", "greet", *flags) == '"Hello, Zoë!"\n'
    assert output(cluster, "result", "a/../b") == '"Hello, Zoë!"\n'
    eventually(lambda: "a/../b" in output(cluster, "list", "--tag=vip", "--status=completed"))
    assert "Hello, Zoë!" in output(cluster, "describe", "a/../b")
    assert "ActivityCompleted" in output(cluster, "history", "a/../b")


def test_a_signal_reaches_the_run_and_watch_shows_it(cluster, spawn):
    start = ["start", "greet_when_named", "--id=waits", "--request-id=once", "--json"]
    started = json.loads(output(cluster, *start))
    assert json.loads(output(cluster, *start)) == started
    watch = spawn("watch", "waits", "--from-start", "--steps", env=cluster.env)
    watch.wait_for("running")

    output(cluster, "signal", "waits", "named", '--input="Ada"')
    ended = json.loads(output(cluster, "result", "waits", "--json"))
    assert (ended["status"], ended["result"]) == ("completed", "Hello, Ada!")
    watch.wait_for('waits  greet_when_named  "Hello, Ada!"')
    watch.wait_for("compose, attempt 1")
    assert watch.stop(signal.SIGINT) == 0
    assert "Zoë" not in watch.output


@pytest.mark.parametrize(("verb", "status"), [("cancel", "cancelled"), ("terminate", "terminated")])
def test_the_exit_code_follows_a_run_that_was_stopped(cluster, verb, status):
    output(cluster, "start", "greet_when_named", "--id", verb)
    output(cluster, verb, verb, "--reason=no longer wanted")
    result = cluster.run("result", verb, "--json")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (3, status)
    eventually(lambda: "no longer wanted" in cluster.run("history", verb).stdout)


def test_a_refused_start_says_why_and_is_listed(cluster):
    assert "Not a valid str" in only_error(cluster.run("start", "greet", "--id=bad", "--input=7"))
    eventually(lambda: "rejected" in cluster.run("describe", "bad").stdout)


def test_mistakes_get_one_line(cluster):
    assert "is not allowed" in only_error(cluster.run("start", "greet", "--id=a\tb"))
    assert "RunNotFound" in only_error(cluster.run("result", "nobody"))
