import json

import pytest
import yaml

from negsync.config.manifests import ManifestError, read_manifests, read_services

WEB = """\
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    note: café 😀
spec:
  ports:
    - port: 80
"""
BODY = yaml.safe_load(WEB)
READ = BODY | {"metadata": BODY["metadata"] | {"namespace": "shop"}}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "manifest"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


SPELLINGS = {
    "plain": WEB,
    "crlf": WEB.replace("\n", "\r\n"),
    "byte order mark": WEB.encode("utf-8-sig"),
    "utf-16": WEB.encode("utf-16"),
    "utf-16 json": ("\ufeff" + json.dumps(BODY)).encode("utf-16-be"),
    "after json that yaml would refuse": '{"kind": "Pod", "note": "\x7f\x80"}\n' + json.dumps(BODY),
    "comments and empty documents": f"# One\n---\n---\n# Two\n---\n{WEB}---\n",
    "among other kinds": f"kind: Pod\n---\n{WEB}---\nkind: Service\napiVersion: serving.knative.dev/v1\n",
    "json": json.dumps(BODY),
    "json with tabs": json.dumps(BODY, indent="\t", ensure_ascii=False),
    "json objects in a row": '{"kind": "Pod"}\n' + json.dumps(BODY),
    "list": yaml.safe_dump({"kind": "List", "items": [{"kind": "List", "items": [BODY]}]}),
    "array": json.dumps([BODY]),
    "merge key": WEB.replace("  name: web", "  <<: [{name: web}, {name: other}]"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_service_reads_the_same_however_it_was_saved(saved, spelling):
    assert [each.body for each in read_services(saved(SPELLINGS[spelling]), "shop")] == [READ]


def test_the_items_of_a_service_list_need_no_kind(saved):
    listed = {"kind": "ServiceList", "items": [{"metadata": {"name": "web", "namespace": "own"}}]}
    [service] = read_services(saved(json.dumps(listed)), "shop")
    assert service.body["metadata"] == {"name": "web", "namespace": "own"}


@pytest.mark.parametrize(
    ("text", "line"),
    [(f"kind: Pod\n---\n{WEB}", 11), ('{"kind": "Pod"}\n\n' + json.dumps(BODY, indent=1), 15)],
)
def test_lines_count_from_the_top_of_the_file(saved, text, line):
    [service] = read_services(saved(text), "shop")
    assert service.line("spec", "ports", 0, "port") == line
    assert service.line("spec", "ports", 0, "port", "absent") == line


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(("true", True), ("Off", False), ("y", True), ("'true'", "true"), ("!!str true", "true")),
        *(("80", 80), ("010", 8), ("0x1f", 31), ("80.0", 80), ("1e-1", 0.1), ("~", None)),
        *(("2026-01-02", "2026-01-02"), ("1:30", "1:30"), ("10.0.0.1", "10.0.0.1"), ("=", "=")),
    ],
)
def test_a_plain_value_has_the_type_that_kubernetes_gives_it(saved, written, value):
    [manifest] = read_manifests(saved(f"value: {written}\n"), "")
    assert (manifest.body["value"], type(manifest.body["value"])) == (value, type(value))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
REFUSED = {
    "syntax": (WEB + "  bad: [\n", r"manifest, line 10: "),
    "template": ("kind: Service\nmetadata:\n  name: {{ .Name }}\n", "line 3: .* render it first"),
    "template block": ("kind: Service\n{{- if .On }}\nspec: {}\n", "line 2: .* render it first"),
    "tabs": (WEB.replace("  name", "\tname"), "line 4: .* tabs"),
    "no-break space": (WEB.replace(": v1", ":\u00a0v1"), "line 1: .* no-break space"),
    "fence": (f"```yaml\n{WEB}```\n", "line 1: .* Markdown fence"),
    "comment in json": ("// Web\n" + json.dumps(BODY, indent=1), "line 1: .* comments"),
    "prose": ("Hello\n", "line 1: expected a Kubernetes object"),
    "encoding": (WEB.replace("😀", "").encode("latin-1"), "line 6: .*UTF-8"),
    "utf-32le": (f"\ufeff{WEB}".encode("utf-32-le"), "manifest is UTF-32 .*save it as UTF-8"),
    "utf-32be": (f"\ufeff{WEB}".encode("utf-32-be"), "manifest is UTF-32 .*save it as UTF-8"),
    "alias bomb": (BOMB, "aliases expand to too much"),
    "merge bomb": (MERGE_BOMB, "aliases expand to too much"),
    "deep": ("[" * 100_000, "line 1: .*nest"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_an_error_names_the_file_the_line_and_the_cause(saved, fault):
    content, message = REFUSED[fault]
    with pytest.raises(ManifestError, match=message):
        read_services(saved(content), "shop")


def test_a_file_over_16_mib_is_refused(saved):
    with pytest.raises(ManifestError, match="manifest is larger than 16 MiB"):
        read_services(saved(WEB + "#" * (16 << 20)), "shop")
