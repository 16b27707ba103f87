"""Drives the real reconciler through seeded random histories, on a clock of its own.

A history has churn, edits, broken caches, crashes, lost Leases, drift, cloud errors, moves between classes
and forged status. Every write is checked for the Lease, for ownership, that its project is open to the
namespace or its NEG is a former one, and that it detaches no wanted endpoint.

The traffic model, with its times
varied, judges rule 10: a history fails if taking the last working endpoints too early lost requests, if a
connection was cut, or if over half of a port moved at once. Rule 11 is checked every 5 s. Once the faults
stop, the NEGs must become right and stay so with no write, and deleting everything must leave nothing.
`sabotage.py` breaks each checked rule on purpose, and the simulation must notice.

One history in 50 has up to 12 namespaces misbehave, and checks rule 9 and the rate limits. Reconciles take
almost no time on this clock, so that shows nothing about a lack of CPU.

`python -m tests.simulation --replay 42` shows one history in full.
"""
