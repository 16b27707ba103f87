"""Runs the real controller on a fake clock, with no API server and no threads.

Scenario tests start from `world.World`. The simulation uses the parts below it, with randomness turned on.
Only `wiring` knows how the controller is put together.
"""
