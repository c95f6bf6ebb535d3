"""Starts real servers on loopback and talks to them, for the tests and the benchmarks."""
