"""SQLite, Kafka, InfluxDB and HTTP adapters, and the launchers that join them."""
