# A managed Kafka, PostgreSQL, encrypted payloads, a pool for each site, and monitoring.
app: orders.py
domain: shop
partitions: 4

image:
  repository: registry.example.com/shop
  tag: "1.0.0"
  pullSecrets: [registry]

kafka:
  brokers: kafka.example.com:9093
  properties:
    security.protocol: SASL_SSL
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: shop
  secretProperties:
    sasl.password: {name: shop-kafka, key: password}
  secretFiles:
    ssl.ca.location: {name: shop-kafka, key: ca.crt}

payloads:
  codecs: [gzip, aes-gcm]
  keys: {name: shop, key: keys}

api:
  token: {name: shop, key: api-token}

decider:
  resources:
    requests: {cpu: "1", memory: 1Gi}

projector:
  replicas: 2
  databaseUrl: {name: shop, key: database-url}

workers:
  - name: payments
    queues: [default]
    replicas: 2
    concurrency: 50
    secretEnv:
      GATEWAY_TOKEN: {name: shop, key: gateway-token}
  - name: ams
    queues: [site-ams]
    nodeSelector: {site: ams}
    autoscaling: {minReplicas: 1, maxReplicas: 4, backlogPerReplica: 100}
  - name: lis
    queues: [site-lis]
    nodeSelector: {site: lis}
    tolerations: [{key: edge, operator: Exists, effect: NoSchedule}]
    resources:
      limits: {memory: 2Gi}

autoscaler:
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090

ingress:
  enabled: true
  className: traefik
  host: shop-runs.example.com
  tlsSecretName: shop-runs-tls

networkPolicy:
  enabled: true
  apiFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - ports: [{port: 9093}, {port: 5432}, {port: 443}]

monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
