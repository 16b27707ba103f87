import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from negsync.cli import negsync
from negsync.model import keys

NEG = f"""{keys.NEG}: '{{"exposed_ports":{{"80":{{"name":"web"}}}}}}'"""
UNNAMED = NEG.replace('"name":"web"', "")
JOIN = f"""{keys.BACKENDS}: '{{"backend_services":{{"80":[{{"name":"lb","max_rate_per_endpoint":9}}]}}}}'"""
SPEC = "{selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}"


def service(*annotations, name="web", namespace="shop", spec=SPEC):
    """Its first annotation is on line 7."""
    head = f"apiVersion: v1\nkind: Service\nmetadata:\n  name: {name}\n  namespace: {namespace}\n"
    return f"{head}  annotations:\n" + "".join(f"    {each}\n" for each in annotations) + f"spec: {spec}\n"


def with_spec(fields):
    return SPEC.replace("{", "{" + fields + ", ", 1)


def gated(*gates):
    """Its first gate is on line 7."""
    head = "kind: CronJob\nspec:\n jobTemplate:\n  template:\n   spec:\n    readinessGates:\n"
    return head + "".join(f"    - conditionType: {gate}\n" for gate in gates)


def lint(text, *flags):
    result = CliRunner().invoke(negsync, ["lint", "-", "-o", "json", *flags], text, catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


NODE_PORT = f"{keys.TARGET}: node-port"
PROTECTED, FAIL_OPEN = f"{keys.PROTECTED}: 'true'", f"{keys.FAIL_OPEN}: 'true'"
NODE_SELECTOR, PRESTOP = f"{keys.NODE_SELECTOR}: pool=edge", f"{keys.PRESTOP_SECONDS}: '60'"
LISTED = f"""{keys.NEG_STATUS}: '{{"network_endpoint_groups":{{"80":"web"}}}}'"""
MISTAKES = {
    "bad preStop": (service(NEG, PRESTOP.replace("60", "1m")), 8, "is not a whole number"),
    "bad protection": (service(NEG, PROTECTED.replace("true", "yes")), 8, "is not one of false, true"),
    "syntax": (service(NEG.replace("}}}", "}}")), 7, "does not parse"),
    "typo inside": (service(NEG.replace("exposed_ports", "exposed_port")), 7, "unknown key 'exposed_port'"),
    "ignored key": (service(NEG.replace('"name"', '"nmae"')), 7, "unknown key 'nmae'"),
    "bad name": (service(NEG.replace('"web"', '"Web_1"')), 7, "invalid NEG name"),
    "unquoted true": (service(NEG, f"{keys.PAUSED}: true"), 8, "is a boolean"),
    "another's unquoted number": (service(NEG, "prometheus.io/port: 9090"), 8, "is a number"),
    "map": (service(NEG.replace("'", "")), 7, "is a map"),
    "no value": (service(f"{keys.NEG}:"), 7, "has no value"),
    "twice": (service(NEG, NEG), 8, "given twice"),
    "quoted port": (service(NEG, spec="\n  ports:\n  - port: '80'"), 10, "refuse spec.ports[0].port"),
    "no name": (service(NEG, name=""), 3, "no metadata.name"),
    "mistyped key": (service(NEG.replace("hybrid-neg", "hybrid-negs")), 7, f"did you mean {keys.NEG}?"),
    "short prefix": (service(NEG.replace("solutions.", "")), 7, f"did you mean {keys.NEG}?"),
    "wrong domain": (service(NEG, "negsync.io/target: pod"), 8, f"did you mean {keys.TARGET}?"),
    "label": (service(NEG, 'negsync.dev/inject: "false"'), 8, "make it a label"),
    "invented key": (service(NEG, "negsync.dev/colour: red"), 8, "remove it"),
    "as a label": (service(NEG).replace("annotations", "labels"), 7, "has no effect here"),
    "on a Deployment": (service(NEG).replace("Service", "Deployment"), 7, "has no effect here"),
    "in a pod template": (f"kind: Deployment\nspec:\n  template:\n    {NEG}", 4, "has no effect here"),
    "mistyped kind": (service(NEG).replace("Service", "service"), 7, "not kind 'service'"),
    "no kind": (service(NEG).replace("kind", "Kind"), 7, "needs kind 'Service'"),
    "bad Service name": (service(NEG, name="Web"), 4, "refuse this name"),
    "missing port": (service(NEG.replace("80", "443")), 7, "no port 443; it has 80"),
    "missing port name": (service(NEG.replace("80", "https")), 7, "no port https"),
    "target port": (service(NEG.replace("80", "8080")), 7, "targetPort of port 80"),
    "bad target": (service(NEG, f"{keys.TARGET}: nodeport"), 8, "is not one of pod, node-port"),
    "no node port": (service(NEG, NODE_PORT), 8, "not ClusterIP"),
    "node ports off": (
        service(NEG, NODE_PORT, spec=with_spec("type: LoadBalancer, allocateLoadBalancerNodePorts: false")),
        8,
        "gets no node port",
    ),
    "no pods": (service(NEG, f"{keys.TARGET}: host-port", spec="{ports: [{port: 80}]}"), 8, "no selector"),
    "external name": (service(NEG, spec="{type: ExternalName}"), 7, "ExternalName"),
    "ipv6": (service(NEG, spec=with_spec("ipFamilies: [IPv6]")), 7, "only IPv4"),
    "backend of no NEG": (service(NEG, JOIN.replace("80", "81")), 8, "port 81 is not exposed"),
    "backend with no rate": (service(NEG, JOIN.replace("9", "0")), 8, "needs either"),
    "nothing to apply to": (
        service(f"{keys.READINESS}: auto"),
        7,
        "without",
    ),
    "bad reflect": (service(f"{keys.REFLECT}: always"), 7, "is not true or false"),
    "bad cluster ID": (service(f"{keys.ACCEPT_FROM}: edge/1"), 7, "edge/1"),
    "system namespace": (service(NEG, namespace="istio-system"), 7, "--exclude-system-namespaces"),
    "one name, two Services": (
        f"{service(NEG)}---\n{service(NEG, name='api')}",
        16,
        "shop/web (standard input:7)",
    ),
    "one name, two namespaces": (
        f"{service(NEG)}---\n{service(NEG, namespace='pay')}",
        16,
        "also on shop/web",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_found_once_and_on_its_line(mistake):
    text, line, words = MISTAKES[mistake]
    code, report = lint(text)
    [finding] = report["findings"]
    assert (code, finding["line"]) == (1, line)
    assert words in finding["message"]


STRICT_WARNINGS = {
    "misspelt gate": (gated("negsync.dev/loadbalancer-ready"), 7, f"did you mean {keys.GATE}?"),
    "gate in another domain": (gated(keys.GATE, "negsync.io/ready"), 8, "'negsync.io/ready'"),
    "gate with no domain": (gated("load-balancer-ready"), 7, "would never be ready"),
    "UDP": (service(NEG, spec="{ports: [{port: 80, protocol: UDP}]}"), 7, "only 'UDP'"),
    "unready pods": (service(NEG, spec=with_spec("publishNotReadyAddresses: true")), 7, "are attached too"),
    "empty": ("", 1, "no objects"),
    "comments": ("# Source: chart\n---\n", 1, "no objects"),
    "empty list": ("{kind: List, items: []}", 1, "no objects"),
    "node selector for pods": (service(NEG, NODE_SELECTOR), 8, "unless negsync.dev/target is node-port"),
    "fail-open alone": (service(FAIL_OPEN), 7, "no effect without"),
    "preStop with no pods": (service(NEG, PRESTOP, spec="{ports: [{port: 80}]}"), 8, "no selector"),
    "protected alone": (service(PROTECTED), 7, "no port is exposed"),
    "held back": (service(PROTECTED, LISTED), 7, "keeps NEG web"),
}


@pytest.mark.parametrize("case", STRICT_WARNINGS)
def test_some_warnings_change_the_exit_code_only_with_strict(case):
    text, line, words = STRICT_WARNINGS[case]
    code, report = lint(text)
    [finding] = report["findings"]
    assert (code, finding["line"], finding["severity"]) == (0, line, "warning")
    assert words in finding["message"]
    assert lint(text, "--strict") == (1, report)


def test_the_text_says_which_warnings_need_strict():
    result = CliRunner().invoke(negsync, ["lint", "-"], "")
    warning = "it has no objects, so nothing was checked (fails only with --strict)"
    assert result.stdout == f"standard input:1: warning: {warning}\n"


CORRECT = {
    "everything": service(NEG, JOIN, NODE_PORT, f"{keys.PAUSED}: 'true'", spec=with_spec("type: NodePort")),
    "by port name": service(NEG.replace("80", "http"), JOIN),
    "others' keys": service(
        NEG, "cloud.google.com/neg: '{}'", "cloud.google.com/neg-status: x", "a.dev/target: x"
    ),
    "not ours": service("prometheus.io/scrape: true", spec="{ports: 7}"),
    "nulls": service(NEG, "other:", spec="{selector: null, ports: [{port: 80, targetPort: null}]}"),
    "dual stack": service(NEG, spec=with_spec("ipFamilies: [IPv6], ipFamilyPolicy: RequireDualStack")),
    "one Service twice": f"{service(NEG)}---\n{service(NEG, namespace='')}",
    "Helm values": f"service:\n  annotations:\n    {NEG}\n",
    "the gate, and others' gates": gated(
        keys.GATE, "cloud.google.com/load-balancer-neg-ready", "a.dev/ready"
    ),
    "TCP and UDP": service(NEG, spec="{ports: [{port: 80, protocol: UDP}, {port: 80}]}"),
    "the other annotations": service(
        NEG, NODE_PORT, PROTECTED, FAIL_OPEN, NODE_SELECTOR, PRESTOP, spec=with_spec("type: NodePort")
    ),
}


@pytest.mark.parametrize("case", CORRECT)
def test_what_is_correct_passes(case):
    code, report = lint(CORRECT[case], "--strict")
    assert (code, report["findings"]) == (0, [])


def test_one_run_shows_what_lies_behind_a_refused_value():
    _, report = lint(service(NEG.replace("'", "").replace("80", "81")))
    refused, lacking = (finding["message"] for finding in report["findings"])
    assert "is a map" in refused and "no port 81" in lacking


def test_neg_names_are_given_where_the_settings_are_enough():
    def names(text, *flags):
        return [neg["name"] for neg in lint(text, *flags)[1]["negs"]]

    generated, nowhere = "k8s1-prod1-shop-web-80-28d3eee8", service(UNNAMED, namespace="")
    assert names(service(NEG)) == ["web"]
    assert names(service(UNNAMED)) == names(nowhere, "--cluster-id=prod1") == [None]
    assert names(nowhere, "--cluster-id=prod1", "-n", "shop") == [generated]
    status = f"""{keys.NEG_STATUS}: '{{"network_endpoint_groups":{{"80":"old"}}}}'"""
    assert names(service(UNNAMED, status), "--cluster-id=prod1") == ["old"]


def test_the_settings_decide_on_grants_and_system_namespaces():
    assert lint(service(NEG, JOIN), "--allow-backend-service=shop=l*")[0] == 0
    [finding] = lint(service(NEG, JOIN), "--allow-backend-service=pay=*")[1]["findings"]
    assert "add shop=lb to the --allow-backend-service list" in finding["message"]
    assert lint(service(NEG, namespace="a-system"), "--namespaces=a-system")[0] == 0


def test_a_name_needs_a_grant_unless_it_is_generated_or_in_the_status():
    grant = "--allow-neg-name=*={namespace}-*"
    code, report = lint(service(NEG), grant)
    [finding] = report["findings"]
    assert code == 1 and "matches shop-*, give none, or add shop=web to the" in finding["message"]
    assert lint(service(NEG), f"{grant},shop=web")[0] == 0
    for text in (service(NEG.replace("web", "shop-web")), service(UNNAMED), service(NEG, LISTED)):
        assert lint(text, grant)[0] == 0


def test_the_services_past_a_namespaces_limit_are_errors():
    texts = [
        service(UNNAMED, name="a"),
        service(UNNAMED, name="a"),
        service(UNNAMED, name="b", namespace="bank"),
        service(UNNAMED, name="c"),
        service(UNNAMED, name="d"),
        service(NEG, LISTED),
    ]
    code, report = lint("---\n".join(texts), "--max-negs-per-namespace=2")
    assert (code, [each["object"] for each in report["findings"]]) == (1, ["Service shop/d"])


def test_an_unreadable_file_is_an_error_that_hides_no_finding(tmp_path):
    (tmp_path / "web.yaml").write_text(service(NEG, name='"\\e[31mweb"'))
    result = CliRunner().invoke(negsync, ["lint", f"{tmp_path}/absent.yaml", f"{tmp_path}/web.yaml"])
    assert result.exit_code == 2
    assert f"{tmp_path}/absent.yaml cannot be read" in result.stderr
    assert result.stdout.startswith(f"{tmp_path}/web.yaml:4: error: Service shop/\\x1b[31mweb: ")


def test_in_a_pipe_it_imports_no_sdk_and_no_rich():
    command = [sys.executable, "-X", "importtime", "-m", "negsync", "lint", "-"]
    result = subprocess.run(command, input=service(NEG), capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (
        0,
        ["SERVICE", "PORT", "NEG", "shop/web", "80", "web"],
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"kubernetes", "google.auth", "google.cloud.compute_v1", "rich", "requests"}


def test_gkes_annotations_are_checked_only_with_the_flag_and_under_their_own_keys():
    text = service(
        NEG.replace(keys.NEG, keys.GKE_NEG).replace("80", "81"), JOIN.replace(keys.BACKENDS, keys.AUTONEG)
    )
    assert lint(text)[0] == 0
    findings = lint(text, "--read-gke-annotations")[1]["findings"]
    assert [(each["line"], each["message"].split(":")[0]) for each in findings] == [
        (7, keys.GKE_NEG),
        (8, keys.AUTONEG),
    ]


@pytest.mark.parametrize(
    ("flags", "code", "name", "complaint"),
    [
        ([], 0, "{cluster}-web", None),
        (["--cluster-id=blue", "--allow-neg-name=*={cluster}-*"], 0, "blue-web", None),
        (["--cluster-id=blue", "--allow-neg-name=*=green-*"], 1, "blue-web", "blue-web is not allowed"),
        (["--allow-neg-name=*=green-*"], 0, "{cluster}-web", "give --cluster-id"),
        (["--cluster-id=7up"], 1, None, "'7up-web', from '{cluster}-web', is an invalid NEG name"),
    ],
)
def test_the_cluster_id_is_filled_into_a_name_if_it_is_known(flags, code, name, complaint):
    found, report = lint(service(NEG.replace('"web"', '"{cluster}-web"')), *flags)
    assert (found, [neg["name"] for neg in report["negs"]]) == (code, [name] if name else [])
    assert [complaint in each["message"] for each in report["findings"]] == ([True] if complaint else [])


@pytest.mark.parametrize(
    ("args", "names"),
    [
        (["app"], ["a", "b"]),
        (["-f", "app", "-f", "./app/a.yaml"], ["a", "b"]),
        (["app/a.yaml", "--filename", "app/more"], ["a", "c"]),
        (["-R", "-f", "app"], ["a", "b", "c"]),
    ],
)
def test_files_and_directories_are_taken_as_kubectl_takes_them(args, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app/more").mkdir(parents=True)
    (tmp_path / "app/loop").symlink_to(tmp_path)
    (tmp_path / "app/README.md").write_text("Not a manifest.")
    (tmp_path / "app/kustomization.yaml").write_text("resources: [a.yaml]")
    for name, file in {"a": "a.yaml", "b": "b.yml", "c": "more/c.yaml"}.items():
        (tmp_path / "app" / file).write_text(service(NEG.replace("web", name), name=name))
    result = CliRunner().invoke(negsync, ["lint", "-o", "json", *args], catch_exceptions=False)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["findings"], [neg["name"] for neg in found["negs"]]) == (0, [], names)


@pytest.mark.parametrize(("args", "words"), [([], "give a file"), (["."], "has no .yaml")])
def test_nothing_to_check_is_an_error(args, words, tmp_path):
    command = [sys.executable, "-m", "negsync", "lint", *args]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


IN_PAYMENTS = f"{keys.CLASS}: payments"
PAYMENTS = {"name": "payments", "project-id": "payments-prod", "open-to": ["shop"]}
TWO_PROJECTS = f"{service(NEG)}---\n{service(NEG, IN_PAYMENTS, name='second')}"
REGIONAL = JOIN.replace('"name":"lb"', '"name":"lb","region":"us-east4"')


@pytest.mark.parametrize(
    ("text", "neg_class", "flags", "saying"),
    [
        (TWO_PROJECTS, None, [], None),
        (TWO_PROJECTS, PAYMENTS, [], None),
        (TWO_PROJECTS, PAYMENTS, ["--project-id=payments-prod"], "is also on shop/web"),
        (TWO_PROJECTS, PAYMENTS, ["--max-negs-per-namespace=1"], "has reached its limit"),
        (TWO_PROJECTS, PAYMENTS | {"open-to": ["other"]}, [], "is open to namespace shop"),
        (service(IN_PAYMENTS), PAYMENTS, [], "has no effect without"),
        (service(NEG, IN_PAYMENTS, REGIONAL), PAYMENTS, ["--neg-zones=us-east4-a"], None),
        (
            service(NEG, IN_PAYMENTS, REGIONAL),
            PAYMENTS | {"neg-zones": ["europe-west1-b"]},
            ["--neg-zones=us-east4-a"],
            "this Service's are in europe-west1-b",
        ),
    ],
)
def test_a_service_is_checked_against_its_class(text, neg_class, flags, saying):
    _, report = lint(text, *flags, *([f"--classes={json.dumps([neg_class])}"] if neg_class else []))
    assert [saying in each["message"] for each in report["findings"]] == ([True] if saying else [])


@pytest.mark.parametrize(("open_to", "second"), [("*", "payments-prod"), ("other", "(unknown)")])
def test_the_table_names_each_negs_project(open_to, second):
    flags = ["--project-id=shop-prod", f"--classes={json.dumps([PAYMENTS | {'open-to': [open_to]}])}"]
    result = CliRunner().invoke(negsync, ["lint", "-", *flags], TWO_PROJECTS)
    assert [line.split()[-1] for line in result.stdout.splitlines()[-3:]] == ["PROJECT", "shop-prod", second]
