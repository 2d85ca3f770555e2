import platform

import pytest
import torch

from vqa.features.precision import has_native_bf16

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("machine", "onednn", "avx512_bf16", "amx", "native"),
    [
        pytest.param("x86_64", False, False, False, False, id="AVX2"),
        pytest.param("x86_64", True, False, False, False, id="AVX-512, which emulates"),
        pytest.param("AMD64", True, True, False, True, id="AVX512-BF16"),
        pytest.param("x86_64", True, False, True, True, id="AMX"),
        pytest.param("aarch64", True, False, False, True, id="Arm with bf16"),
        pytest.param("aarch64", False, False, False, False, id="Arm without"),
    ],
)
def test_a_cpu_has_bf16_only_with_its_instructions(monkeypatch, machine, onednn, avx512_bf16, amx, native):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn, raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: avx512_bf16)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    assert has_native_bf16(CPU) is native


@pytest.mark.parametrize(("capability", "native"), [((7, 5), False), ((8, 0), True), ((12, 0), True)])
def test_a_gpu_has_bf16_from_ampere_on(monkeypatch, capability, native):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert has_native_bf16(torch.device("cuda", 1)) is native
