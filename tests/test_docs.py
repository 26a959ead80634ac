"""Every Python example of the manual runs, page by page, in an empty folder."""

import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, peer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs/api.md").read_text("utf-8")
HEAVY = (
    r"\b(?:import|from) (?:laymap\.integrations\.)?"
    r"(torch|torchdata|grain|cv2|pyttb|sparse|transformers|huggingface_hub)\b"
)


def examples(page):
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8")))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.peers] * bool(re.search(HEAVY, code)))
        for page in PAGES
        if (code := examples(page))
    ],
)
def test_examples_run_without_a_warning(page, tmp_path):
    for name in re.findall(HEAVY, examples(page)):
        peer(name)
    (tmp_path / "page.py").write_text(examples(page), "utf-8")
    subprocess.run([sys.executable, "-W", "error", "page.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


MODULES = [
    pytest.param(name, marks=[pytest.mark.peers] * ("integrations" in name))
    for file in sorted((ROOT / "src/laymap").rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
    and (name := ".".join(file.relative_to(ROOT / "src").with_suffix("").parts))
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "integrations.torch" in name:
        peer("torch")
    module = importlib.import_module(name.removesuffix(".__init__"))
    failed, attempted = doctest.testmod(module, optionflags=doctest.ELLIPSIS)
    assert attempted and not failed


def public_functions(module):
    for name in module.__all__:
        member = getattr(module, name)
        own = vars(member) if inspect.isclass(member) else {name: member}
        yield from (f for key, f in own.items() if inspect.isfunction(f) and key[0] != "_")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.peers] * ("integrations" in name))
        for name in re.findall(r"(?m)^::: ([\w.]+)$", API)
    ],
)
def test_public_calls_describe_each_argument(name):
    if name.endswith((".torch", ".ray")):
        peer(name.rpartition(".")[2])
    found = pkgutil.resolve_name(name)
    functions = public_functions(found) if hasattr(found, "__all__") else [found]
    missing = []
    for function in filter(inspect.isfunction, functions):
        described = (inspect.getdoc(function) or "").partition("Args:")[2]
        arguments = set(inspect.signature(function).parameters) - {"self", "placement"}
        lacking = arguments - set(re.findall(r"\w+", described))
        missing += [f"{function.__qualname__}: {argument}" for argument in lacking]
    assert missing == []
