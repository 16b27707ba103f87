"""What people and programs use: the command line, its output, the library, the chart, routes and metrics."""

import pytest

from tests.compat import chart, command_line, library, outputs, serving
from tests.compat.command_line import Trial
from tests.compat.pins import assert_kept, each_release, load
from tests.support.waiting import eventually

pytestmark = each_release


def test_commands_and_flags_keep_their_spellings_and_defaults(release):
    assert_kept(load(release, "flags"), command_line.flags())


def test_variables_keys_and_go_spellings_are_still_read(release, tmp_path):
    pinned = load(release, "sources")
    found = {name: command_line.still_read(Trial(name, tmp_path), each) for name, each in pinned.items()}
    assert_kept(pinned, found)


def test_klog_flags_are_still_accepted(release, tmp_path):
    trial = Trial("run", tmp_path)
    assert trial(*command_line.hidden_flags(load(release, "flags")["run"]), "-v", "2") == trial.accepted


@pytest.mark.parametrize("command", command_line.DAEMONS)
def test_settings_files_still_load(release, command, tmp_path):
    trial = Trial(command, tmp_path)
    flags = [f"--{name}={value}" for name, value in trial.base.items()]
    flags += ["--target-context=hub"] if command == "reflect" else []
    said = {file.name: trial(f"--config={file}", *flags) for file in release.glob(f"settings/{command}-*")}
    assert said
    assert said == dict.fromkeys(said, trial(*flags))


def test_json_output_keeps_its_keys_types_and_values(release, world, tmp_path):
    assert_kept(load(release, "outputs"), outputs.describe(world, load(release, "state"), tmp_path))


def test_the_python_api_keeps_its_signatures(release):
    assert_kept(load(release, "api"), library.api())


def test_values_files_still_render(release):
    assert_kept(load(release, "chart"), chart.describe(release.glob("values/*.yaml")))


def test_the_controller_keeps_its_routes_metrics_and_lease_settings(release, world):
    controller = serving.start_controller(world, release / "settings/run-everything.yaml")

    def check():
        found = serving.describe(controller.address) | {"lease": serving.lease_settings(world)}
        assert_kept(load(release, "run"), found)

    eventually(check, timeout=10)
