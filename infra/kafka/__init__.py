"""The cluster's event log and stream processor: Kafka topics, and Quix Streams."""
