import json
import subprocess
import sys

import numpy as np
import pytest

from laymap.cli import COMMANDS, bench
from laymap.formats import safetensors
from laymap.formats.detection import detect
from tests.conformance.catalogue import SAMPLES
from tests.formats.recordio.files import numbered, write
from tests.support import peer


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_bad_usage(command, name):
    assert "--json" in command(name, "--help")[1]
    assert command(name, "--nonsense")[0] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "it is empty"),
        (b"\xc3\x01\x02\x03 junk", "not a format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x0a\x23\xd7\xce\x09\0\0\0", "record 0 at byte 0"),
    ],
)
def test_a_bad_file_gets_one_line_and_exit_1(tmp_path, command, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    for name in ("info", "check", "bench"):
        code, output, error = command(name, tmp_path / "file")
        assert code == 1 and message in output + error and (output + error).count("\n") == 1


def test_text_from_files_cannot_drive_the_terminal(tmp_path, command):
    name = "\x1b]0;title\x07[bold]\x9b"
    safetensors.save(tmp_path / "a.safetensors", {name: np.zeros(1)}, {name: name})
    output = command("info", tmp_path / "a.safetensors")[1]
    assert output.replace("\n", "").isprintable() and "[bold]" in output
    assert json.dumps(name)[1:-1] in command("info", tmp_path / "a.safetensors", "--json")[1]


def test_options_reach_the_opener(tmp_path, command):
    path = write(tmp_path / "a.rec", numbered(2))
    assert json.loads(command("info", path, "-o", "mmap=false", "--json")[1])["mapped"] is False
    assert command("info", path, "-o", "colour=red")[0] == 2
    assert command("convert", path, tmp_path / "b")[0] == 2


def test_bench_generates_a_model_and_a_record_set(command, monkeypatch):
    monkeypatch.setattr(bench, "_MODEL_BYTES", 30 << 20)
    monkeypatch.setattr(bench, "_RECORDS", 8000)
    code, output, _ = command("bench", "--rounds", "1", "--json")
    assert code == 0
    assert [result["format"] for result in json.loads(output)] == ["Sphinx model", "RecordIO"]
    for result in json.loads(output):
        assert result["mapped"]["first_value"] > 0
        if sys.platform == "linux":
            assert (
                result["mapped"]["private_bytes"]
                < result["size"] / 2
                < result["in_memory"]["private_bytes"]
            )


@pytest.mark.peers
def test_bench_draws_a_run_on_any_format(tmp_path, command):
    peer("matplotlib")
    safetensors.save(tmp_path / "a.safetensors", {"w": np.ones((300, 7)), "s": np.float32(1)[...]})
    code, output, _ = command(
        "bench", tmp_path / "a.safetensors", "--rounds", "1", "--plot", tmp_path / "a.png"
    )
    assert code == 0 and "full pass" in output
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_importing_loads_no_format_and_no_optional_library():
    script = "import sys, laymap; laymap.open; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ml_dtypes", "platformdirs", "typer", "rich", "laymap.formats.sphinx"} & {*loaded}


@pytest.mark.parametrize(
    ("option", "code"),
    [
        ("shape=3,3", 0),
        ("shape=[3, 3]", 0),
        ("cache=off", 0),
        ("allow-extra", 0),
        ("shape=x", 2),
        ("index_base=one", 2),
        ("allow_extra=maybe", 2),
    ],
)
def test_option_values_are_read_by_their_type(tmp_path, command, option, code):
    (tmp_path / "a.tns").write_text("1 1 2.5\n")
    assert command("info", tmp_path / "a.tns", "-o", option)[0] == code


@pytest.mark.parametrize(
    ("sample", "target", "written"),
    [
        ("NNTrainer checkpoint", "out.ini", "nntrainer"),
        ("NNTrainer checkpoint", "out.safetensors", "safetensors"),
        ("sphinx mdef", "out.safetensors", None),
        ("tensor coordinate", "out.npy", None),
    ],
)
def test_a_targets_name_never_promises_another_format(tmp_path, command, sample, target, written):
    code, _, _ = command("convert", SAMPLES[sample].build(tmp_path, "<"), tmp_path / target)
    assert (detect(tmp_path / target)[0].name if code == 0 else None) == written


def test_a_binary_file_is_not_written_under_a_text_name(tmp_path, command):
    model = SAMPLES["sphinx model"].build(tmp_path, "<")
    assert command("convert", model / "means", tmp_path / "means.txt")[0] == 2
    assert command("convert", model / "mdef", tmp_path / "mdef.txt")[0] == 0
    assert not (tmp_path / "means.txt").exists()


def test_prefetch_says_how_much_is_in_the_cache(tmp_path, command):
    path = SAMPLES["safetensors"].build(tmp_path, "<")
    facts = json.loads(command("prefetch", path, "--json")[1])
    assert facts["bytes_in_cache"] == facts["bytes"] == path.stat().st_size


def test_cache_sums_up_its_entries_by_kind(tmp_path, command, monkeypatch):
    monkeypatch.setenv("LAYMAP_CACHE", str(tmp_path))
    for number in range(3):
        (tmp_path / f"tar-index-4.1-{number:024}-{0:024}.laymap").write_bytes(bytes(1024))
    assert command("cache")[1].splitlines()[-1].split() == ["tar-index", "3", "3.0", "KiB"]
    assert len(json.loads(command("cache", "--json")[1])["entries"]) == 3
    assert command("cache", "clear")[0] == 0 and not list(tmp_path.glob("*.laymap"))
