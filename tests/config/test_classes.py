"""The `classes` setting, from a file, a flag or a variable."""

import json
from dataclasses import replace

import pytest

from negsync.config.cluster import ClusterConfig
from negsync.config.options import build, gather
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute
from negsync.model.errors import NegsyncError
from negsync.runtime.process import Process

FILE = """\
project-id: platform
network: projects/host/global/networks/shared
zone-mapping: {us-east-1a: us-east4-a}
default-neg-zone: us-east4-a
classes:
  - name: payments
    default-for: [payments, payments-*]
    project-id: payments-prod
    impersonate-service-account: negsync@payments-prod.iam.gserviceaccount.com
  - name: europe
    open-to: ["*"]
    zone-mapping: {eu-west-1a: europe-west1-b}
"""


def from_file(tmp_path, text):
    (path := tmp_path / "settings.yaml").write_text(text)
    return gather(Settings, {"config": str(path)}, {})


def from_flag(classes):
    return build(Settings, gather(Settings, {"classes": json.dumps(classes)}, {}))


def test_a_class_inherits_what_it_does_not_set_but_never_some_of_the_zones(tmp_path):
    settings = build(Settings, from_file(tmp_path, FILE))
    classes = ClusterConfig(settings, "id", "uid", "platform", settings.configured_zones).classes
    found = {name: (each.project, each.zones, each.zone_for("us-east-1a")) for name, each in classes.items()}
    assert found == {
        "": ("platform", ("us-east4-a",), "us-east4-a"),
        "payments": ("payments-prod", ("us-east4-a",), "us-east4-a"),
        "europe": ("platform", ("europe-west1-b",), "europe-west1-b"),
    }
    assert {each.network for each in classes.values()} == {"projects/host/global/networks/shared"}


def test_the_file_the_flag_and_the_published_text_mean_the_same(tmp_path):
    given = from_file(tmp_path, FILE)
    europe = {"name": "europe", "open-to": ["*"], "zone-mapping": {"eu-west-1a": "europe-west1-b"}}
    published = gather(Settings, {}, {"NEGSYNC_CLASSES": given["classes"][0]})
    assert build(Settings, given).classes == build(Settings, published).classes
    assert build(Settings, given).classes[1:] == from_flag([europe]).classes


@pytest.mark.parametrize(
    ("entry", "saying"),
    [
        ({"projectId": "x"}, "no key 'projectid'; did you mean project-id?"),
        ({"cluster-id": "x"}, "no key 'cluster-id'"),
        ({"project-id": "My Project"}, "project-id: 'My Project' is not a project ID"),
        ({"project-id": None}, "project-id: '' is not a project ID"),
        ({"neg-zones": ["europe"]}, "neg-zones: 'europe' is not a Compute Engine zone"),
        ({"neg-zones": []}, "give it zone-mapping or neg-zones"),
        ({"default-neg-zone": "us-east4-a"}, "give it zone-mapping or neg-zones"),
        ({"neg-zones": "us-east4-b", "default-neg-zone": "us-east4-a"}, "is not among the NEG zones"),
        ({"impersonate-service-account": "a@b.com/../x"}, "is not the email address"),
        ({"open-to": ["Team A"]}, "is not a namespace"),
    ],
)
def test_a_wrong_class_is_refused_in_one_line_that_names_it(entry, saying):
    with pytest.raises(NegsyncError) as caught:
        from_flag([{"name": "fine"}, {"name": "payments", **entry}])
    message = str(caught.value)
    assert ("class 'payments'" in message, saying in message, "\n" in message) == (True, True, False), message


@pytest.mark.parametrize(
    ("classes", "saying"),
    [
        ([{"name": "a"}, {"name": "a"}], "two classes are named 'a'"),
        ([{"name": "a"}, {"project-id": "p"}], "number 2.*has no name"),
        ({"name": "a"}, "expected a list"),
        (["a"], "expected a list"),
        ([{"name": f"c{number}"} for number in range(501)], "501 classes, and negsync takes at most 500"),
    ],
)
def test_a_wrong_list_is_refused(classes, saying):
    with pytest.raises(NegsyncError, match=saying):
        from_flag(classes)


@pytest.mark.parametrize(("top", "other"), [("platform", "123456789012"), ("123456789012", "platform")])
def test_a_project_number_is_refused_beside_another_project(top, other):
    classes = json.dumps([{"name": "payments", "project-id": other}])
    with pytest.raises(NegsyncError, match=r"class 'payments': 123456789012 is a project's number"):
        build(Settings, gather(Settings, {"classes": classes}, {"NEGSYNC_PROJECT_ID": top}))


def test_a_project_number_is_accepted_if_there_is_no_other_project():
    settings = replace(from_flag([{"name": "payments"}]), project_id="123456789012")
    assert settings.of_class(settings.classes[0]).project_id == "123456789012"


def test_a_project_number_from_the_environment_is_refused_beside_another_project(monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "123456789012")
    settings = from_flag([{"name": "payments", "project-id": "platform"}])
    settings, process = replace(settings, compute_endpoint="http://127.0.0.1:1"), Process()
    with pytest.raises(NegsyncError, match="123456789012 is a project's number"):
        connect_compute(settings, process.clock, process.metrics)


def test_500_classes_fit_in_a_file_and_in_the_leases_annotation(tmp_path):
    classes = [
        {
            "name": f"team-{number}",
            "default-for": [f"team-{number}", f"team-{number}-*"],
            "project-id": f"team-{number}-production",
            "network": "projects/shared-vpc-host/global/networks/shared",
            "zone-mapping": {f"us-east-1{zone}": f"us-east4-{zone}" for zone in "abc"},
            "impersonate-service-account": f"negsync@team-{number}-production.iam.gserviceaccount.com",
        }
        for number in range(500)
    ]
    given = from_file(tmp_path, json.dumps({"classes": classes}, indent=2))
    assert len(build(Settings, given).classes) == 500
    assert len(json.dumps({"classes": given["classes"][0]})) < 256 << 10
