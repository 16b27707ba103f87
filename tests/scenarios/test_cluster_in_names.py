"""`{cluster}` in a NEG's name."""

from negsync.model import keys
from tests.harness.scenes import A_LONG_WHILE, FULL, OTHER_UID, exposing, make_negs, start_synced


def test_one_manifest_gives_each_cluster_its_own_negs(world):
    for each, cluster_id in ((world, "blue"), (world.in_cluster(OTHER_UID), "green")):
        each.start(cluster_id=cluster_id, allow_neg_name="*=web-{cluster}")
        each.web(annotation=exposing("web-{cluster}"))
        each.wait_for_reason("Synced")
        assert each.status()["network_endpoint_groups"] == {"80": f"web-{cluster_id}"}
    world.advance(A_LONG_WHILE)
    assert world.ips("web-blue") == world.ips("web-green") == FULL


def test_a_grant_with_the_placeholder_lends_only_this_clusters_negs(world):
    for name in ("web-prod1", "web-prod2"):
        make_negs(world, name)
    world.start(allow_adopt="shop=web-{cluster}")
    world.web(annotation=exposing("web-{cluster}"))
    world.web("other", annotation=exposing("web-prod2"))
    world.wait_for_ips(FULL, "web-prod1")
    world.wait_for_reason("Conflict", "other")


def test_a_name_that_is_invalid_once_filled_in_is_shown_and_releases_nothing(world):
    start_synced(world, cluster_id="7up")
    world.cluster.annotate("web", {keys.NEG: exposing("{cluster}-web")})
    assert "'7up-web', from '{cluster}-web'," in world.wait_for_reason("InvalidAnnotation")["message"]
    world.advance(A_LONG_WHILE)
    assert world.ips() == FULL


def test_a_name_that_lacks_its_quotes_gets_that_advice(world):
    world.start()
    world.web(annotation="{exposed_ports: {80: {name: web-{cluster}}}}")
    assert "{cluster} in quotes" in world.wait_for_reason("InvalidAnnotation")["message"]
