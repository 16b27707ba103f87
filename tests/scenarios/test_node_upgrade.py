"""A fifth of a cluster of 300 Services is upgraded, on a fifth of the default rate limits."""

import pytest

from tests.harness.node_upgrade import NodeUpgrade

FLAG = "--compute-reads-per-minute"


def upgrade(world, services, **options):
    played = NodeUpgrade(
        world, services, compute_reads_per_minute=200, compute_writes_per_minute=200, **options
    )
    played.run()
    assert (played.late_detaches(), played.early_gates()) == ([], [])
    return played


@pytest.mark.parametrize(("health", "reads"), [(5, 3.3), (10, 4.0)])
def test_a_node_upgrade_is_kept_up_with(world, health, reads):
    played = upgrade(world, 60, health=health)

    median, slowest = played.gate_seconds()
    assert median <= health + 5 and slowest <= health + 15
    assert sum(played.reads_per_pod().values()) <= reads
    assert played.warnings() == []


def test_beyond_the_read_limit_only_the_gates_get_slower_and_they_say_why(world):
    played = upgrade(world, 90)

    assert any(FLAG in message for message in played.messages)
    assert played.warnings() == []
