"""Local Kafka and InfluxDB, without Docker."""
