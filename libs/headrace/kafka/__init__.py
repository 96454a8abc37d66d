"""All the Kafka I/O that the SDK and the services share."""
