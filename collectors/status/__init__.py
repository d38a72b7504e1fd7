"""`Collector.status`: the federation's totals and budget, without waiting. Its first call imports this package."""
