"""The cluster's series store: InfluxDB."""
