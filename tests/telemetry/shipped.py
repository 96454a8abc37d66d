"""The alert rules and the dashboard, as the chart ships them."""

import json

import yaml

from support.processes import ROOT

ALERTS = ROOT / "helm/headrace/files/alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
MANUAL = (ROOT / "docs/observability.md").read_text()
