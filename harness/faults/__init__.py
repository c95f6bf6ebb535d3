"""The fault run: real servers under load and faults, and a check of what their clients saw.

`site` builds the machines, `clients` load them and write a `history`, `nemesis` does the harm, and `checker` holds the
history to docs/guarantees.md.
"""
