"""Helm and Compose, as the tests call them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support.processes import PATIENCE_S, ROOT

CHART = ROOT / "helm/headrace"
SAMPLES = sorted(each.name.removesuffix("-values.yaml") for each in CHART.glob("ci/*"))


def lacking(what: str) -> None:
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"not installed: {what}")


def call(tool: str, *arguments: object, **options) -> subprocess.CompletedProcess[str]:
    if (program := shutil.which(tool)) is None:
        lacking(tool)
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def output_of(result: subprocess.CompletedProcess[str]) -> str:
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def sample_file(sample: str) -> Path:
    return CHART / "ci" / f"{sample}-values.yaml"


def helm(*arguments: object, **options) -> subprocess.CompletedProcess[str]:
    """It is never told of a developer's cluster."""
    return call("helm", *arguments, env={**os.environ, "KUBECONFIG": os.devnull}, **options)


def template(sample: str, values: dict, release: str = "shop") -> subprocess.CompletedProcess[str]:
    files = ["--values", sample_file(sample), "--values", "-"]
    return helm("template", release, CHART, "--namespace=sales", *files, input=json.dumps(values))


class Release:
    """What the chart renders from a sample in ci/, with `values` over it."""

    def __init__(self, sample: str, values: dict | None = None, name: str = "shop") -> None:
        text = output_of(template(sample, values or {}, name))
        self.manifests = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]

    def all(self, kind: str) -> dict[str, dict]:
        """By component."""
        return {
            each["metadata"]["labels"]["app.kubernetes.io/component"]: each
            for each in self.manifests
            if each["kind"] == kind
        }

    @property
    def pods(self) -> dict[str, dict]:
        owners = self.all("Deployment") | self.all("Job")
        return {name: each["spec"]["template"] for name, each in owners.items()} | self.all("Pod")

    def selected(self, labels: dict[str, str]) -> set[str]:
        pods = self.pods.items()
        return {name for name, pod in pods if labels.items() <= pod["metadata"]["labels"].items()}

    def container(self, component: str) -> dict:
        [container] = self.pods[component]["spec"]["containers"]
        return container

    def environment(self, container: dict) -> dict[str, str | dict]:
        """As the kubelet would make it, but with a secret's reference in place of its value."""
        maps = {each["metadata"]["name"]: each["data"] for each in self.all("ConfigMap").values()}
        env = {}
        for source in container.get("envFrom", []):
            env |= maps[source["configMapRef"]["name"]]
        for each in container.get("env", []):
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            env[each["name"]] = secret or expanded(each["value"])
        return env


def containers_of(pod: dict) -> list[dict]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def expanded(text: str) -> str:
    """What Kubernetes makes of an argument or a variable's value."""
    pieces = text.split("$$")
    assert not any("$(" in piece for piece in pieces), f"Kubernetes would expand {text!r}"
    return "$".join(pieces)
