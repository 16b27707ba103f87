"""How `negsync run` reads its flags, variables and file, up to the point where it would start."""

import codecs
import sys

import pytest

from negsync.annotations.limits import may_choose
from negsync.cli import daemon, main
from negsync.config.cluster import ClusterConfig
from negsync.config.options import gather, options_of, shareable, variable_of
from negsync.config.settings import Settings
from negsync.model.objects import Key, Service
from negsync.model.selector import Selector

A, B = "us-west1-a", "us-west1-b"


class StartedError(Exception):
    pass


@pytest.fixture
def read(monkeypatch, tmp_path, capsys):
    """Returns the settings that the controller would start with, or the line that the command ends with."""

    def start(settings):
        raise StartedError(settings)

    def run(*args, file=None, **environ):
        if file is not None:
            (tmp_path / "negsync.yaml").write_bytes(file if isinstance(file, bytes) else file.encode())
            args = ("--config", "negsync.yaml", *args)
        with monkeypatch.context() as patch, pytest.raises((StartedError, SystemExit)) as ended:
            patch.chdir(tmp_path)
            patch.setattr(daemon, "daemon", start)
            patch.setattr(sys, "argv", ["negsync", "run", *args])
            patch.setattr("os.environ", environ)
            main()
        if ended.type is StartedError:
            return ended.value.args[0]
        [line] = capsys.readouterr().err.splitlines()
        assert ended.value.code == 2
        assert len(line) < 500
        return line

    return run


def test_the_defaults(read):
    settings = read()
    assert settings == Settings()
    assert (settings.network, settings.exclude_system_namespaces) == ("default", True)
    assert (settings.metrics_bind_address, settings.health_probe_bind_address) == (("", 8080), ("", 8081))
    assert (settings.leader_elect, settings.leader_election_id) == (True, "hybrid-neg-controller-manager")
    assert (settings.reconcile_requeue_delay_seconds, settings.timeout_sync_zonal_neg_seconds) == (10, 300)
    assert (settings.resync_period, settings.orphan_grace, settings.finalizer_timeout) == (900, 600, 600)
    assert (settings.gate_settle, settings.gate_timeout, settings.dry_run) == (30, None, False)


def test_a_flag_beats_a_variable_which_beats_a_bare_one_which_beats_the_file(read):
    file = "network: file"
    assert read("--network=flag", file=file, NEGSYNC_NETWORK="long", NETWORK="bare").network == "flag"
    assert read(file=file, NEGSYNC_NETWORK="long", NETWORK="bare").network == "long"
    assert read(file=file, NETWORK="bare").network == "bare"
    assert read(file=file, NEGSYNC_NETWORK="").network == "file"
    assert read("--network=", file=file).network == "default"


GO_FLAGS = {
    "project-id": ("example.com:shop", "example.com:shop"),
    "network": ("projects/host/global/networks/vpc", "projects/host/global/networks/vpc"),
    "zone-mapping": (f"dc-1={A}, dc-2={A}", {"dc-1": A, "dc-2": A}),
    "neg-zones": (f"{B},{A},", (B, A)),
    "default-neg-zone": (B, B),
    "cluster-id": ("prod1", "prod1"),
    "context": ("kind-kind", "kind-kind"),
    "exclude-system-namespaces": ("false", False),
    "metrics-bind-address": ("0", None),
    "health-probe-bind-address": ("[::1]:9090", ("::1", 9090)),
    "reconcile-requeue-delay-seconds": ("3", 3),
    "timeout-create-zonal-neg-seconds": ("4", 4),
    "timeout-delete-zonal-neg-seconds": ("5", 5),
    "timeout-sync-zonal-neg-seconds": ("6", 6),
    "timeout-sync-service-endpoints-seconds": ("7", 7),
}


@pytest.mark.parametrize("flag", GO_FLAGS)
def test_each_go_flag_in_every_spelling(read, flag):
    text, value = GO_FLAGS[flag]
    field = flag.replace("-", "_")
    expected = Settings(**{field: value})
    assert expected != Settings()
    for args in ([f"--{flag}={text}"], [f"--{flag}", text], [f"-{flag}={text}"], [f"-{flag}", text]):
        assert read(*args) == expected
    assert read(**{field.upper(): text}) == expected
    assert read(**{f"NEGSYNC_{field.upper()}": text}) == expected
    assert read(file=f'{flag}: "{text}"') == expected


def test_the_kubeconfig_flag_takes_one_dash_too(read):
    assert read("-kubeconfig", "a=b.yaml").kubeconfig == "a=b.yaml"


def test_new_settings_have_no_bare_variable(read):
    assert read(WORKERS="9", DRY_RUN="true", NAMESPACES="shop", CONFIG="missing.yaml") == Settings()


def test_klogs_flags_are_accepted_and_hidden(read, capsys, monkeypatch):
    flags = (
        "-add_dir_header --alsologtostderr=false -logtostderr true --one_output --skip-headers"
        " -skip_log_headers --vmodule=a=2 -log_backtrace_at :0 --log_dir=/x -log_file=x"
        " --log_file_max_size 1800 -stderrthreshold=INFO -v 3"
    )
    assert read(*flags.split()) == Settings()

    monkeypatch.setattr(sys, "argv", ["negsync", "run", "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    help = capsys.readouterr().out
    assert "--zone-mapping" in help
    assert "vmodule" not in help


@pytest.mark.parametrize("args", [["-v", "4"], ["-v=4"], ["--v=10"], ["--v", "4"], ["-v4"]])
def test_verbosity_4_is_debug(read, args):
    assert read(*args, file="log-level: error").log_level == "debug"
    assert read(*args, "--log-level=warning").log_level == "warning"


def test_verbosity_has_a_bare_variable(read):
    assert [read(V=text).log_level for text in ("4", "2", "yes")] == ["debug", "info", "info"]


@pytest.mark.parametrize(
    ("args", "value"),
    [
        (["--dry-run"], True),
        (["-dry-run", "--workers=2"], True),
        (["--dry-run=True"], True),
        (["--dry-run=1"], True),
        (["--dry-run=false"], False),
        (["--dry-run", "false"], False),
        (["--dry-run", "-dry-run=0"], False),
    ],
)
def test_booleans(read, args, value):
    assert read(*args).dry_run is value


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("30s", 30), ("5m", 300), ("1.5h", 5400), ("1m30s", 90), ("0", 0)]
)
def test_durations(read, text, seconds):
    assert read(f"--orphan-grace={text}").orphan_grace == seconds


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--orphan-grace=10", "--orphan-grace: '10' is not a duration"),
        ("--orphan-grace=-1s", "--orphan-grace: '-1s' is not a duration"),
        ("--resync-period=0s", "--resync-period: '0s' is shorter"),
        ("--dry-run=maybe", "--dry-run: 'maybe' is not true or false"),
        ("--workers=0", "--workers: '0' is not a whole number"),
        ("--workers", "--workers"),
        ("--neg-zone=a", "--neg-zones"),
        ("-v=high", "-v: 'high' is not a whole number"),
        ("--neg-zones=us-west1", "--neg-zones: 'us-west1' is not a Compute Engine zone"),
        (f"--zone-mapping=a:{A}", "is not a pair such as"),
        (f"--zone-mapping=a={A},a={B}", "a is mapped twice"),
        (f"--zone-mapping=a={A} --neg-zones={B}", f"--zone-mapping: {A} is not among the NEG zones"),
        (f"--default-neg-zone={A} --neg-zones={B}", f"--default-neg-zone: {A} is not among"),
        (f"--zone-mapping=dc1={A},dc2={A} --exclude-zones={A}", f"for {A}, give dc1,dc2"),
        ("--metrics-bind-address=8080", "such as :8080"),
        ("--compute-endpoint=http://example.invalid", "plain HTTP is for loopback only"),
        ("--compute-endpoint=https://example.invalid:port", "--compute-endpoint"),
        ("--address-map=10.0.0.0/8", "--address-map"),
        ("--cluster-id=" + "X" * 5000, "is not an ID"),
        ("--namespaces=shop", "set --leader-election-id"),
        ("--service-selector=a=b --leader-election-id=", "set --leader-election-id"),
        ("--config=missing.yaml", "--config missing.yaml: cannot be read"),
        ("--config=~nobody-here/a.yaml", "cannot be read"),
        ("--config=.", "cannot be read"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_flag_is_one_line_that_names_it(read, args, message):
    assert message in read(*args.split())


def test_a_bad_variable_is_named(read):
    assert read(NEG_ZONES="west").startswith("negsync: NEG_ZONES: 'west' is not")


def test_lists_and_maps_may_be_native(read):
    native = f"""
        zone-mapping: {{dc-1: {A}, 2: {B}}}
        neg_zones:
          - {A}
          - {B}
        allow-adopt:
          shop: [web-*, api]
        allow-backend-service: |
          shop=web
          bank=api
        service-selector: {{team: shop}}
        cluster-id: 0123
        leader-elect: no
        context: ''
        namespaces: []
    """
    settings = read(file=native)
    assert (settings.zone_mapping, settings.neg_zones) == ({"dc-1": A, "2": B}, (A, B))
    assert settings.allow_adopt.pairs == (("shop", "web-*"), ("shop", "api"))
    assert settings.allow_backend_service.pairs == (("shop", "web"), ("bank", "api"))
    assert settings.service_selector == Selector.parse("team=shop")
    assert (settings.cluster_id, settings.leader_elect) == ("0123", False)
    assert (settings.context, settings.namespaces) == ("", ())


@pytest.mark.parametrize("empty", ["{shop: []}", "{shop: ''}", "[shop=]", "shop=", "{}", "[]", "''", "' '"])
def test_an_empty_grant_grants_nothing_here_or_from_the_lease(read, empty, tmp_path):
    own = read(file=f"allow-neg-name: {empty}\nallow-address-range: {empty}", NEGSYNC_ALLOW_NEG_NAME=" ")
    given = gather(Settings, {"config": str(tmp_path / "negsync.yaml")}, {})
    published = shareable(Settings, {name: text for name, (text, _) in given.items()})
    assert read(**{variable_of(name): text for name, text in published.items()}) == own
    config = ClusterConfig(own, "cluster", "uid", "project", (A,))
    for namespace in ("shop", "bank"):
        assert not may_choose(config, Service(Key(namespace, "web")), "web")
        assert own.allow_address_range.pairs
        assert own.allow_address_range.uncovered(namespace, ["10.0.0.1"]) == {"10.0.0.1"}


def test_an_empty_grant_takes_nothing_from_the_others(read):
    grants = read(file="allow-neg-name: {shop: [], '*': [shared]}").allow_neg_name
    assert grants.globs_for("shop") == ["shared"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        *((f"{name}:", f"line 1: {name} has no value") for name in options_of(Settings)),
        ("dry-run: ''", "dry-run has no value"),
        ("max-negs-per-namespace: []", "max-negs-per-namespace has no value"),
        ("allow-neg-name:\n  shop:\n  # - web", "line 2: shop has no value"),
        ("namespaces:\n  -", "line 2: this entry is empty"),
        ("namespaces: ['']", "line 1: this entry is empty"),
        ("allow-neg-name: ','", "',' has no entry"),
        ("zone-mapping: {dc-1: []}", "'dc-1=' is not a pair"),
    ],
)
def test_a_missing_value_is_refused(read, file, message):
    assert message in read(file=file)


def test_an_empty_list_in_a_selector_does_not_select_everything(read):
    settings = read("--leader-election-id=shard", file="service-selector: {team: []}")
    assert not settings.service_selector.matches({"team": "shop"})


TEXT = f"# Z\u00fcrich\nproject-id: shop  # ours\nneg-zones:\n- {A}\n"


@pytest.mark.parametrize(
    "file",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace(" ", "\u00a0"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        f"---\n# nothing\n---\n{TEXT}...\n---\n",
        f"project-id: shop\n---\nneg-zones: {A}",
        f'{{\n\t"project-id": "shop",\n\t"neg-zones": ["{A}"]\n}}',
    ],
    ids=["BOM", "no-break spaces", "CRLF", "UTF-16", "UTF-16BE", "empty documents", "two documents", "JSON"],
)
def test_a_file_is_read_however_it_was_saved(read, file):
    assert read(file=file) == Settings(project_id="shop", neg_zones=(A,))


@pytest.mark.parametrize("file", ["", "# only a comment\n", "---\n", "{}"])
def test_an_empty_file_sets_nothing(read, file):
    assert read(file=file) == Settings()


def alias_bomb():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [x]", *levels])


BAD_FILES = {
    "line 2: there is no setting 'projectid'; did you mean project-id?": lambda: "\nprojectid: a",
    "line 2: workers is set twice": lambda: "workers: 1\nworkers: 2",
    "line 1: workers: 'many' is not a whole number": lambda: "workers: many",
    "line 1: expected settings such as": lambda: "- --workers=1",
    "line 2: expected a plain value": lambda: "service-selector:\n  matchLabels: {a: b}",
    "tier in (a,b)": lambda: "service-selector: {tier: [a, b]}",
    "line 1: put a value that starts with ! in quotes": lambda: "service-selector: !canary",
    "indent with spaces, not tabs": lambda: "neg-zones:\n\t- a",
    "remove the Markdown fence": lambda: "```yaml\nworkers: 1\n```",
    "line 2: is not UTF-8": lambda: b"\n# Z\xfcrich",
    "larger than 16 MiB": lambda: b"#" * ((16 << 20) + 1),
    "line 6: its YAML aliases expand to too much": alias_bomb,
    "line 2: its YAML aliases expand to too much": lambda: (
        f"network: &a {'x' * 10**6}\ncontext: [{'*a,' * 50_000}]"
    ),
    "refers to itself": lambda: "neg-zones: &a [*a]",
    "nested deeper": lambda: "neg-zones: " + "[" * 200 + "]" * 200,
    "service-selector: it is longer than 16 KiB": lambda: f"service-selector: {'a,' * 80_000}a",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_one_line_that_says_where(read, message):
    line = read(file=BAD_FILES[message]())
    assert "negsync.yaml" in line
    assert message in line
