"""The chart's containers, started as local processes on a real Kafka and PostgreSQL."""

import json
import os
import re
import signal
import uuid

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from deploy.local import Container, add_app, check_out, rewrite
from deploy.tools import Release, containers_of, expanded, output_of
from headrace_cli.claims import free_port
from managed.secured import PASSWORD, PEM, SecuredBroker
from support.processes import eventually, headrace

TOKEN = "a-token-of-more-than-16-characters"
KEYS = "k1:" + "A" * 43 + "="


class Pod:
    """One container of one replica, with ports and scratch volumes of its own."""

    def __init__(self, node, pod, spec):
        self.spec = spec
        replacements = dict(node.addresses)
        for volume in pod["spec"]["volumes"]:
            [mount] = [each for each in spec["volumeMounts"] if each["name"] == volume["name"]]
            replacements[mount["mountPath"]] = node.mount(volume)
        self.ports = {each["name"]: free_port() for each in spec.get("ports", [])}
        for each in spec.get("ports", []):
            replacements[str(each["containerPort"])] = self.ports[each["name"]]
        for argument in spec["args"]:  # An API on the pod's own loopback declares no port.
            if port := re.fullmatch(r"--port=(\d+)", argument):
                replacements[port[1]] = self.ports.setdefault("api", free_port())

        env = node.release.environment(spec)
        secrets = {name: node.secret(**it) for name, it in env.items() if isinstance(it, dict)}
        env = {name: rewrite(it, replacements) for name, it in env.items() if name not in secrets}
        command = [rewrite(expanded(each), replacements) for each in spec["command"] + spec["args"]]
        self.container = Container(node.folder, command, env | secrets, {})

    def get(self, port, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.ports[port]}{path}", trust_env=False, **options)

    def passes(self, probe):
        assert self.process.running, self.process.output
        try:
            return self.get(**self.spec[probe]["httpGet"]).status_code == 200
        except httpx.TransportError:
            return False


class Node:
    """Does for a release what Helm and a kubelet would."""

    def __init__(self, release, folder, spawn, brokers, secrets=None):
        self.release, self.folder, self._spawn = release, folder, spawn
        self._secrets = secrets or {}
        env = release.environment(release.container("router"))
        self.addresses = {env["HEADRACE_BROKERS"]: brokers}
        add_app(folder)

    def secret(self, name, key):
        return self._secrets[name][key]

    def mount(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self.folder / "volumes" / (claim or uuid.uuid4().hex)
        folder.mkdir(parents=True, exist_ok=True)
        for source in volume.get("projected", {}).get("sources", []):
            for item in source["secret"]["items"]:
                (folder / item["path"]).write_text(
                    self.secret(source["secret"]["name"], item["key"])
                )
        return folder

    def run(self, component):
        """A hook's containers, in order, as far as the first that fails."""
        pod = self.release.pods[component]
        for spec in containers_of(pod):
            if (result := Pod(self, pod, spec).container.run()).returncode != 0:
                break
        return result

    def start(self, components):
        pods = [Pod(self, self.release.pods[it], self.release.container(it)) for it in components]
        for pod in pods:
            pod.process = pod.container.start(self._spawn)
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            for pod in pods:
                eventually(lambda: pod.passes(probe), f"{pod.process.log.stem}'s {probe}")  # noqa: B023
        return pods

    def route_api_to(self, projector):
        service = self.release.all("Service")["api"]
        [port] = service["spec"]["ports"]
        address = "{name}.{namespace}.svc:{port}".format(**service["metadata"], port=port["port"])
        self.addresses[address] = f"127.0.0.1:{projector.ports[port['targetPort']]}"

    def terminal(self, projector):
        """A user's settings: the test pod's, with a port forwarded to the projector."""
        test = self.release.pods["test"]
        env = Pod(self, test, self.release.container("test")).container.env
        return env | {"HEADRACE_API_URL": f"http://127.0.0.1:{projector.ports['api']}"}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture
def domain():
    return f"test-{uuid.uuid4().hex[:12]}"


def stop(pods):
    for pod in pods:
        os.kill(pod.process.pid, signal.SIGTERM)
    assert [pod.process.wait() for pod in pods] == [0] * len(pods)


def test_the_production_sample(domain, kafka, postgres, spawn, tmp_path):
    login = {"sasl.username": "root"}
    release = Release("production", {"domain": domain, "kafka": {"properties": login}})
    secrets = {
        "shop": {
            "keys": KEYS,
            "api-token": TOKEN,
            "database-url": postgres.new_database(),
            "gateway-token": "hush",
        },
        "shop-kafka": {"password": PASSWORD, "ca.crt": (kafka.data / "ca.crt").read_text()},
    }
    node = Node(release, tmp_path, spawn, kafka.at["SASL"], secrets)
    assert f"Created {domain}.tasks.site-lis" in output_of(node.run("init"))

    others = [name for name in release.all("Deployment") if name not in ("projector", "router")]
    others.remove("worker-ams")
    pods = first, second, router, *_ = node.start(["projector", "projector", "router", *others])
    node.route_api_to(second)
    terminal = node.terminal(first)
    check_out("lis", tmp_path, terminal)

    # With no worker in Amsterdam, the test fails and the autoscaler's query has something to find.
    order = json.dumps({"number": 8, "site": "ams", "items": ["tea", "cup", "pot"]})
    start = ["start", "checkout", "--id", "waiting", "--input", order]
    output_of(headrace(*start, cwd=tmp_path, env=terminal))
    [trigger] = release.all("ScaledObject")["worker-ams"]["spec"]["triggers"]
    [endpoint] = release.all("ServiceMonitor")["metrics"]["spec"]["endpoints"]
    query = trigger["metadata"]["query"]
    eventually(lambda: answer(query, router.get(endpoint["port"], endpoint["path"]).text) == 3)
    failed = node.run("test")
    assert failed.returncode == 1 and "site-ams" in failed.stdout + failed.stderr

    pods += node.start(["worker-ams"])
    assert "AMS-00008" in output_of(headrace("result", "waiting", cwd=tmp_path, env=terminal))
    output_of(node.run("test"))
    assert "Created" not in output_of(node.run("init"))  # As at an upgrade.

    for projector in (first, second):
        assert projector.get("api", "/api/v1/runs").status_code == 401
        eventually(lambda: len(completed_runs(projector)) == 2)  # noqa: B023
    stop(pods)
    for pod in pods:
        assert all(json.loads(line) for line in pod.process.output.splitlines())


def completed_runs(projector):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return projector.get("api", "/api/v1/runs?status=completed", headers=headers).json()["runs"]


def answer(query, scraped):
    """Evaluates `max(NAME{LABELS})`. Prometheus itself adds the namespace to what it scrapes."""
    name, labels = re.fullmatch(r"max\((\w+)\{(.*)\}\)", query).groups()
    wanted = set(labels.split(",")) - {'namespace="sales"'}
    series = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", scraped, re.M)
    return max(
        (float(it) for labels, it in series if wanted <= set(labels.split(","))), default=None
    )


def serve_an_order(node):
    others = sorted(node.release.all("Deployment").keys() - {"projector"})
    pods = projector, *_ = node.start(["projector", *others])
    terminal = node.terminal(projector)
    check_out("ams", node.folder, terminal)
    eventually(lambda: "completed" in headrace("list", cwd=node.folder, env=terminal).stdout)
    output_of(node.run("test"))
    stop(pods)


def test_the_minimal_sample(domain, kafka, spawn, tmp_path):
    node = Node(Release("minimal", {"domain": domain}), tmp_path, spawn, kafka.address)
    output_of(node.run("init"))
    serve_an_order(node)


def test_the_locked_down_sample(domain, kafka, spawn, tmp_path):
    key = serialization.load_pem_private_key(
        (kafka.data / "root.key").read_bytes(), PASSWORD.encode()
    ).private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pair = {"tls.crt": (kafka.data / "root.crt").read_text(), "tls.key": key.decode()}
    roles = ("operator", "decider", "router", "projector", "worker")
    secrets = {f"shop-{role}": pair for role in roles}
    secrets["kafka-ca"] = {"ca.crt": (kafka.data / "ca.crt").read_text()}

    def node(**init):
        release = Release("locked-down", {"domain": domain, "init": init})
        return Node(release, tmp_path, spawn, kafka.at["MUTUAL"], secrets)

    missing = node().run("init")
    assert missing.returncode == 1 and f"{domain}.commands is missing" in missing.stdout
    created = node(mode="create", replicationFactor=1).run("init")
    assert f"Created {domain}.commands" in output_of(created)
    output_of(node().run("init"))
    serve_an_order(node())
    assert (tmp_path / "volumes/shop-index/index.sqlite3").exists()
