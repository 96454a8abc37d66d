# Somebody else makes the topics, and each role has a client certificate of its own.
app: orders.py
domain: shop

image:
  repository: registry.example.com/shop
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef

kafka:
  brokers: kafka.example.com:9093
  properties: {security.protocol: SSL}
  secretFiles:
    ssl.ca.location: {name: kafka-ca, key: ca.crt}

payloads:
  blobs: /mnt/blobs/shop

pods:
  serviceAccountName: shop
  volumes: [{name: blobs, persistentVolumeClaim: {claimName: shop-blobs}}]
  volumeMounts: [{name: blobs, mountPath: /mnt/blobs}]

init:
  mode: check
  kafka: &operator
    secretFiles:
      ssl.certificate.location: {name: shop-operator, key: tls.crt}
      ssl.key.location: {name: shop-operator, key: tls.key}

test:
  kafka: *operator

decider:
  kafka:
    secretFiles:
      ssl.certificate.location: {name: shop-decider, key: tls.crt}
      ssl.key.location: {name: shop-decider, key: tls.key}

router:
  kafka:
    secretFiles:
      ssl.certificate.location: {name: shop-router, key: tls.crt}
      ssl.key.location: {name: shop-router, key: tls.key}

projector:
  existingClaim: shop-index
  kafka:
    secretFiles:
      ssl.certificate.location: {name: shop-projector, key: tls.crt}
      ssl.key.location: {name: shop-projector, key: tls.key}

workers:
  - name: all
    queues: [default, site-ams, site-lis]
    autoscaling: {maxReplicas: 4}
    kafka:
      secretFiles:
        ssl.certificate.location: {name: shop-worker, key: tls.crt}
        ssl.key.location: {name: shop-worker, key: tls.key}

autoscaler:
  kind: hpa

networkPolicy:
  enabled: true
  metricsFrom:  # The autoscaler sees no backlog unless the router is scraped.
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
