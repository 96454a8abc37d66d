"""`make demo`, as a newcomer runs it."""

import re
import sys

from confluent_kafka.admin import AdminClient

from support.processes import ROOT, eventually, headrace

DEMO = [sys.executable, ROOT / "examples" / "demo.py"]


def run_demo(folder, **env):
    result = headrace(cwd=folder, env={"TMPDIR": str(folder), **env}, program=DEMO)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert len(set(re.findall(r"(order-\d+) +completed", result.stdout))) == 300
    assert "ok    300 of 300 orders completed" in result.stdout
    assert "ok    12 charges failed and were retried" in result.stdout
    assert "Traceback" not in result.stdout + result.stderr
    assert list(folder.iterdir()) == []
    return result.stdout


def test_the_demo_brings_its_own_kafka(tmp_path):
    assert "Starting Kafka" in run_demo(tmp_path)


def test_the_demo_leaves_no_topic_on_a_users_cluster(tmp_path, brokers):
    assert "Starting Kafka" not in run_demo(tmp_path, HEADRACE_BROKERS=brokers)
    kafka = AdminClient({"bootstrap.servers": brokers})
    eventually(lambda: not any(each.startswith("demo-") for each in kafka.list_topics().topics))
