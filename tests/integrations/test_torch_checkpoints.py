"""`tensors` over what torch itself saved, and a real speech model loaded through it."""

import wave
from pathlib import Path

import numpy as np
import pytest

import laymap
from tests.support import missing, peer

pytestmark = pytest.mark.peers

WHISPER = "openai/whisper-tiny"
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
OPTIONS = [{}, {"mmap": False}, {"writable": True}]


@pytest.fixture(scope="module")
def torch():
    return peer("torch")


@pytest.fixture
def tensors(torch):
    return peer("laymap.integrations.torch").tensors


def described(named):
    return {name: (each.dtype, each.shape, each.tolist()) for name, each in named.items()}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("is_zip", [True, False])
def test_tensors_equal_torchs_own(is_zip, options, torch, tensors, tmp_path):
    base = torch.arange(24.0).reshape(1, 2, 3, 4)
    saved = {
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "stepped": base[0, :, 1, ::2],
        "expanded": base[0, 0, 0].expand(3, 4),
        "windows": base.flatten().unfold(0, 5, 2),
        "bfloat16": base.bfloat16().transpose(1, 3),
        "conj": (base * 1j).conj()[0, 1].T,
        "neg": (base * 1j).conj().imag,
        "scalar": torch.tensor(True),
        "empty": base[:, 2:],
    }
    torch.save(saved, tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
    assert described(tensors(laymap.open(tmp_path / "m.pt", **options))) == described(saved)


@pytest.mark.parametrize("options", OPTIONS)
def test_tied_weights_stay_tied_and_the_file_stays_as_it_is(options, torch, tensors, tmp_path):
    weight = torch.zeros(3, 2)
    torch.save({"in": weight, "out": weight.detach(), "other": weight + 0}, tmp_path / "m.pt")
    loaded = tensors(laymap.open(tmp_path / "m.pt", **options))
    loaded["in"] += 1
    assert [int(each.sum()) for each in loaded.values()] == [6, 6, 0]
    assert not laymap.open(tmp_path / "m.pt")["out"].any()


@pytest.mark.parametrize("options", OPTIONS)
def test_packed_floats_are_as_safetensors_gives_them(options, torch, tensors, tmp_path):
    upstream = peer("safetensors.torch")
    saved = {"w": torch.arange(12, dtype=torch.uint8).reshape(3, 4).view(torch.float4_e2m1fn_x2)}
    upstream.save_file(saved, tmp_path / "m.safetensors")
    torch.save(saved, tmp_path / "m.pt")
    wanted = upstream.load_file(tmp_path / "m.safetensors")["w"]
    for name in ("m.safetensors", "m.pt"):
        found = tensors(laymap.open(tmp_path / name, **options))["w"]
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.view(torch.uint8).equal(wanted.view(torch.uint8))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dequantized_equals_torchs(torch, tmp_path):
    torch.manual_seed(0)
    values, scales, zeros = torch.randn(8, 8, 8), torch.rand(8).double() / 9, torch.arange(8)
    saved = {
        "whole": torch.quantize_per_tensor(values, 0.03, 7, torch.quint8),
        **{
            f"axis{axis}": torch.quantize_per_channel(values, scales, zeros, axis, torch.qint8)
            for axis in range(3)
        },
    }
    torch.save(saved, tmp_path / "m.pt")
    arrays = laymap.open(tmp_path / "m.pt")
    for name, quantised in saved.items():
        wanted = quantised.dequantize().numpy()[[5, 1]]
        np.testing.assert_array_equal(arrays.dequantized(name)[[5, 1]], wanted, name)


def test_an_array_that_torch_cannot_hold_is_named(tensors, tmp_path):
    np.savez(tmp_path / "a.npz", numbers=np.arange(2), words=np.array(["a"]))
    with pytest.raises(TypeError, match="no type for 'words'"):
        tensors(laymap.open(tmp_path / "a.npz"))


def test_whisper_gives_the_same_transcript_as_through_its_own_loader(torch, tensors, tmp_path):
    transformers, hub = peer("transformers"), peer("huggingface_hub")
    if not SPEECH.is_dir():
        missing("the package pocketsphinx-testdata")
    with wave.open(str(next(SPEECH.glob("*0880.wav")))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features

    def transcript(model):
        tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=30)
        return processor.decode(tokens[0], skip_special_tokens=True)

    kind = transformers.WhisperForConditionalGeneration
    original = kind.from_pretrained(WHISPER)
    assert "young man" in (wanted := transcript(original))
    torch.save(original.state_dict(), tmp_path / "whisper.pt")
    for path in (tmp_path / "whisper.pt", hub.hf_hub_download(WHISPER, "model.safetensors")):
        weights = tensors(laymap.open(path))
        model = kind.from_pretrained(
            None,
            config=transformers.AutoConfig.from_pretrained(WHISPER),
            generation_config=transformers.GenerationConfig.from_pretrained(WHISPER),
            state_dict=dict(weights),
        )
        assert transcript(model) == wanted
        in_file = {each.data_ptr() for each in weights.values()}
        assert {each.data_ptr() for each in model.parameters()} <= in_file
