apiVersion: v2
name: headrace
description: One Headrace domain, on your own Kafka. Durable workflows in Python.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [workflows, kafka, python]
