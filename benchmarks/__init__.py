"""Pando measured beside ClickHouse. `scripts/bench` runs these."""
