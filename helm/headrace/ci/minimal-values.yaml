# The least that installs: the index is SQLite, and one pool serves every queue.
app: orders.py
domain: shop
image: {repository: registry.example.com/shop, tag: "1.0.0"}
kafka: {brokers: "kafka:9092"}
