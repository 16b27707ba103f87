"""The manual's links lead somewhere, and its examples load in the code that they are meant for."""

import json
import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt

from negsync.config.manifests import read_manifests
from negsync.config.options import build, gather, options_of
from negsync.config.settings import Settings
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.model.errors import NegsyncError
from negsync.tools.lint.services import lint
from tests.support.tools import CHART, LEAST_VALUES, ROOT, ToolError, render

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
# An example that starts with one of these is a piece of another program's file, and only has to parse.
FOREIGN_KEYS = {"spec", "components", "scrape_configs", "rule_files", "groups"}
REPOSITORY_PATH = re.compile(r"(benchmarks|config|deploy|docs|src|tests)/[-\w./]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline(page, type):
    return [child for token in tokens(page) for child in token.children or [] if child.type == type]


def examples(*languages):
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info in languages
    ]


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^-\w ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    links = [link.attrs["href"] for link in inline(page, "link_open")]
    for link in links + [image.attrs["src"] for image in inline(page, "image")]:
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            yield link


def load_settings(text, folder, kind=None):
    path = folder / "settings.yaml"
    path.write_text(text)
    if kind is None:
        only_reflect = options_of(ReflectSettings).keys() - options_of(Settings).keys()
        kind = ReflectSettings if only_reflect & yaml.safe_load(text).keys() else Settings
    build(kind, gather(kind, {"config": str(path)}, {}))


def load_values(values, folder):
    reflects = values.get("reflector", {}).get("enabled")
    has_zones = reflects or "neg-zones" in values.get("settings", {})
    objects = render(LEAST_VALUES | ({"zoneMapping": {}} if has_zones else {}) | values)
    text = objects["ConfigMap/negsync"]["data"]["settings.yaml"]
    load_settings(text, folder, ReflectSettings if reflects else Settings)


def load_manifests(text, folder):
    (folder / "manifests.yaml").write_text(text)
    manifests = read_manifests(str(folder / "manifests.yaml"), "shop")
    assert [finding.message for finding in lint(manifests, Settings()).findings] == []
    for body in (manifest.body for manifest in manifests):
        if body["kind"] == "Application":
            load_values(body["spec"]["source"]["helm"]["valuesObject"], folder)
        elif body["kind"] == "HelmRelease":
            load_values(body["spec"]["values"], folder)


def load_example(text, folder):
    first, *_ = yaml.safe_load_all(text)
    if "kind" in first:
        load_manifests(text, folder)
    elif "annotations" in first.get("metadata", {}):
        ports = [{"name": "http", "port": 80}, {"name": "https", "port": 443}]
        first["metadata"].setdefault("name", "web")
        first["spec"] = {"type": "NodePort", "selector": {"app": "web"}, "ports": ports} | first.get(
            "spec", {}
        )
        load_manifests(yaml.safe_dump({"apiVersion": "v1", "kind": "Service", **first}), folder)
    elif FOREIGN_KEYS & first.keys():
        return
    elif first.keys() & VALUES.keys() - options_of(Settings).keys():
        load_values(first, folder)
    else:
        load_settings(text, folder)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "SECURITY.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert list(broken_links(page)) == []


@each_page
def test_paths_that_are_named_exist(page):
    paths = [code.content for code in inline(page, "code_inline") if REPOSITORY_PATH.fullmatch(code.content)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_pages_that_the_code_and_the_examples_name_exist():
    files = [path for folder in ("src", "deploy", "config") for path in (ROOT / folder).rglob("*")]
    texts = (path.read_text() for path in files if path.suffix in (".py", ".yaml", ".txt", ".tpl", ".tf"))
    links = {link for text in texts for link in re.findall(r"\b(docs/[-\w]+\.md)(?:#([-\w]+))?", text)}
    assert links
    for page, anchor in links:
        assert anchor in {"", *anchors(ROOT / page)}


def test_the_readme_lists_every_page():
    linked = {urlsplit(link.attrs["href"]).path for link in inline(PAGES[0], "link_open")}
    assert {f"docs/{page.name}" for page in PAGES[1:]} - linked == set()


@pytest.mark.parametrize("text", examples("yaml", "yml"))
def test_a_yaml_example_loads(text, tmp_path):
    load_example(text, tmp_path)


@pytest.mark.parametrize("path", sorted((ROOT / "deploy/gitops").iterdir()), ids=lambda path: path.name)
def test_a_gitops_example_loads(path, tmp_path):
    load_manifests(path.read_text(), tmp_path)


@pytest.mark.parametrize("text", examples("json"))
def test_a_json_example_parses(text):
    assert json.loads(text)


def test_the_reference_has_every_value_of_the_chart():
    table = (ROOT / "docs/install.md").read_text().partition("\n## Values\n")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"(?m)^\|([^|]*)", table))
    assert set(re.findall(r"`(\w+)`", first_cells)) == VALUES.keys()


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `x` flag\n[a](#the-x-flag) [b](page.md#gone) [c](gone.md) [d](https://example.com)"
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.md"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("alow-adopt: [shop=web]", "no setting"),
        ("readinessGates: maybe", "readinessGates"),
        ("settings: {orphan-grace: soon}", "not a duration"),
        ("metadata: {annotations: {solutions.cloud.google.com/hybrid-neg: '{\"ports\":{}}'}}", "ports"),
    ],
)
def test_a_wrong_example_is_found(text, complaint, tmp_path):
    with pytest.raises((NegsyncError, ToolError, AssertionError), match=complaint):
        load_example(text, tmp_path)
