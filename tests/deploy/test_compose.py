"""docker-compose.yml, with each service's command and environment run as a local process."""

import json
import os
import subprocess
from graphlib import TopologicalSorter

import pytest

from deploy.local import BIN, Container, check_out, rewrite
from deploy.tools import call, output_of
from headrace_cli.broker import kafka_version
from headrace_cli.broker.config import JVM_FLAGS
from headrace_cli.broker.jars import class_path
from headrace_cli.broker.java import find_java
from headrace_cli.claims import free_port
from support.processes import ROOT, eventually, headrace

TOKEN = "a-token-of-more-than-16-characters"


def config(**env):
    arguments = ["--file", ROOT / "docker-compose.yml", "--env-file", os.devnull]
    return call("docker-compose", *arguments, "config", "--format=json", env=os.environ | env)


@pytest.fixture(scope="module")
def services():
    return json.loads(output_of(config(HEADRACE_API_TOKEN=TOKEN)))["services"]


def test_there_is_no_default_token():
    result = config()
    assert result.returncode != 0
    assert "HEADRACE_API_TOKEN" in result.stderr and "16 or more" in result.stderr


def test_ports_are_published_on_loopback_only(services):
    published = {
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert published == {("kafka", "127.0.0.1", "9092"), ("projector", "127.0.0.1", "8233")}


def test_kafka_is_the_tested_version_and_syncs_every_append_to_a_volume(services):
    kafka = services["kafka"]
    assert kafka["image"] == f"apache/kafka:{kafka_version()}"
    assert kafka["environment"]["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == "1"
    assert [each["target"] for each in kafka["volumes"]] == [kafka["environment"]["KAFKA_LOG_DIRS"]]


def test_services_wait_for_what_they_need(services):
    needs = {name: set(each.get("depends_on", ())) for name, each in services.items()}
    assert set(list(TopologicalSorter(needs).static_order())[:3]) == {"kafka", "postgres", "init"}
    assert needs["init"] == {"kafka"} and "postgres" in needs["projector"]
    for name in services.keys() - {"kafka", "postgres", "init"}:
        assert services[name]["depends_on"]["init"]["condition"] == "service_completed_successfully"


def is_healthy(service, replacements):
    kind, *command = (rewrite(each, replacements) for each in service["healthcheck"]["test"])
    assert kind == "CMD"
    env = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, env=env, capture_output=True).returncode == 0


def start_kafka(service, network, folder, spawn):
    """The image, too, has this class of Kafka's turn its variables into a file, and format."""
    local = network | {service["volumes"][0]["target"]: folder / "kafka"}
    env = {name: rewrite(value, local) for name, value in service["environment"].items()}
    java = [find_java(), *JVM_FLAGS, "-cp", os.pathsep.join(map(str, class_path()))]
    (final := folder / "config").mkdir()
    folders = ["-D", folder / "none", "-M", folder / "none", "-F", final]
    wrapper = ["kafka.docker.KafkaDockerWrapper", "setup", *folders]
    output_of(headrace(*wrapper, program=java, cwd=folder, env=env))
    assert not is_healthy(service, network)
    kafka = spawn("kafka.Kafka", final / "server.properties", program=java)
    eventually(lambda: is_healthy(service, network) or not kafka.running)


def create_database(service, postgres):
    """As the image does for a new volume."""
    from support.postgres import execute

    user, password, database = (
        service["environment"][f"POSTGRES_{name}"] for name in ("USER", "PASSWORD", "DB")
    )
    execute(postgres.url(), f"CREATE ROLE {user} LOGIN PASSWORD '{password}'")
    execute(postgres.url(), f"CREATE DATABASE {database} OWNER {user}")


def local_container(name, service, network, folder):
    local = network | {"9464": free_port()}
    for path in service["tmpfs"]:
        local[path] = folder / name / "tmpfs"
    for volume in service["volumes"]:
        if volume["type"] == "volume":
            local[volume["target"]] = folder / name / "volume"
        elif not (inside := folder / os.path.relpath(volume["target"], "/app")).exists():
            inside.symlink_to(volume["source"])
    return Container(folder, ["headrace", *service["command"]], service["environment"], local)


def test_an_order_goes_through_the_whole_file(services, postgres, spawn, tmp_path):
    ports = {port: free_port() for port in ("19092", "9092", "9093", "8233")}
    network = ports | {
        "0.0.0.0": "127.0.0.1",
        "kafka:19092": f"127.0.0.1:{ports['19092']}",
        "postgres:5432": f"127.0.0.1:{postgres.port}",
    }
    start_kafka(services["kafka"], network, tmp_path, spawn)
    create_database(services["postgres"], postgres)

    containers = {
        name: local_container(name, service, network, tmp_path)
        for name, service in services.items()
        if "build" in service
    }
    output_of(containers.pop("init").run())
    assert not is_healthy(services["router"], containers["router"].replacements)
    processes = {name: container.start(spawn) for name, container in containers.items()}
    for name, process in processes.items():
        process.wait_for("is ready")
        eventually(lambda: is_healthy(services[name], containers[name].replacements))  # noqa: B023

    terminal = {
        "HEADRACE_DOMAIN": "shop",
        "HEADRACE_BROKERS": f"127.0.0.1:{ports['9092']}",
        "HEADRACE_API_URL": f"http://127.0.0.1:{ports['8233']}",
        "HEADRACE_API_TOKEN": TOKEN,
    }
    for site in ("ams", "lis"):
        check_out(site, tmp_path, terminal)
    listed = ["list", "--status", "completed", "--json"]
    eventually(lambda: output_of(headrace(*listed, cwd=tmp_path, env=terminal)).count("\n") == 2)
