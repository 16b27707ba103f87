"""The real process with several projects."""

import json
import subprocess

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError
from tests.support.commands import command_line, made_by_negsync
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

PAYMENTS = {"name": "payments", "project-id": "payments-prod", "open-to": ["*"]}
IN_PAYMENTS = {keys.CLASS: "payments"}
NO_SERVERS = {"metrics_bind_address": 0, "health_probe_bind_address": 0}


def ips(project):
    return {ip for neg in project.by_hand.negs() for ip, _ in neg.endpoints}


def test_a_service_moves_to_another_project_and_its_former_negs_follow_until_they_are_free(world):
    payments, classes = world.cloud.add_project("payments-prod"), json.dumps([PAYMENTS])
    controller = world.start_process(classes=classes)
    world.web()
    world.wait_for_reason("Synced")
    world.by_hand.create_backend_service("lb")
    world.by_hand.put_backend("lb", A, "web")

    world.cluster.annotate("web", IN_PAYMENTS)
    eventually(lambda: ips(payments) == {POD_A, POD_B})
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    eventually(lambda: ips(payments) >= world.ips()[A] == {POD_A, "10.0.0.2"})
    assert controller.samples("negsync_class_up") == [1, 1]
    assert {line["project"] for line in controller.logs() if line.get("audit")} == set(world.cloud.projects)

    # A new leader tries the delete at once, where this one would wait for a minute.
    controller.stop()
    world.by_hand.remove_backend("lb", A, "web")
    world.start(classes=classes)
    world.wait_for_ips({})
    eventually(lambda: world.cluster.annotations("web")[keys.PROJECT_STATUS] == '{"project":"payments-prod"}')


def test_a_dry_run_names_the_project_of_each_write(world):
    payments = world.cloud.add_project("payments-prod")
    world.web(annotations=IN_PAYMENTS)
    made_by_negsync(world)
    controller = world.start_process(classes=json.dumps([PAYMENTS]), dry_run=True)
    expected = {("payments-prod", "create"), ("payments-prod", "attach"), (world.cloud.project, "delete")}
    eventually(lambda: {(x["project"], x["verb"]) for x in controller.logs() if "verb" in x} == expected)
    assert payments.writes() == world.cloud.writes() == []


def test_preflight_is_not_failed_by_a_class_or_by_its_negs(world):
    world.cloud.add_project("payments-prod").faults.add(HttpError(ErrorKind.FORBIDDEN))
    world.by_hand.create_network("second")
    second = {"name": "second", "network": "second", "open-to": ["*"]}
    world.web(annotations={keys.CLASS: "second"})
    world.by_hand.create_neg(A, "web", description=world.marker(), network="second")
    # The NEG that this Service borrows in another project has a namesake here, which is someone else's.
    status = {keys.NEG_STATUS: {"network_endpoint_groups": {"80": "lent"}, "zones": [A]}}
    world.web("lent", annotations=status | {keys.PROJECT_STATUS: {"project": "payments-prod"}})
    world.by_hand.create_neg(A, "lent", network="second")
    world.start(preflight=True, classes=json.dumps([PAYMENTS, second]), allow_adopt="*=lent")
    world.wait_for_reason("Synced")


def test_a_wrong_class_or_settings_that_outgrow_the_lease_stop_it_with_one_line(world, tmp_path):
    def last_words(classes):
        (tmp_path / "settings.json").write_text(json.dumps({"classes": classes}))
        command = command_line(world, "run", config=tmp_path / "settings.json", **NO_SERVERS)
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
        assert done.returncode == 2
        return done.stderr.splitlines()

    (line,) = last_words([PAYMENTS | {"projct-id": "x"}])
    assert "class 'payments'" in line
    # These fit the limit for flags, and outgrow the Lease only once their quotes are escaped.
    many = [{"name": f"team-{number}", "open-to": ["x" * 480]} for number in range(500)]
    assert "on the Lease, which holds 252 KiB" in last_words(many)[-1]
    assert world.cluster.list("Lease") == []
