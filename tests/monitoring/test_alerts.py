import re
import subprocess

import pytest
import yaml

from tests.support.prometheus import ALERTS, MONITORING, promtool
from tests.support.tools import ROOT

CASES = {
    test["name"]: test for test in yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
}


def test_promtool_accepts_the_rules_and_their_cases_pass():
    for command in (["check", "rules", "alerts.yaml"], ["test", "rules", "alerts.test.yaml"]):
        done = subprocess.run([promtool(), *command], cwd=MONITORING, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_has_a_quiet_case_and_a_firing_one_with_the_labels_that_its_text_uses(alert):
    quiet = [each for each in CASES[alert]["alert_rule_test"] if not each.get("exp_alerts")]
    assert alert in {each["alertname"] for each in quiet}
    firing = CASES[alert]["promql_expr_test"][0]["exp_samples"][0]["labels"]
    assert f'alertname="{alert}", alertstate="firing"' in firing
    used = re.findall(r"\$labels\.(\w+)", " ".join(ALERTS[alert]["annotations"].values()))
    assert set(used) <= set(re.findall(r"(\w+)=", firing))


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    assert re.findall(r"^## (Negsync\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == list(ALERTS)
    for alert, rule in ALERTS.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{alert.lower()}"
