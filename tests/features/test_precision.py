import platform

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.features.helpers import forbid_loading, picture, prepare, stored_keys, tiny_backbone
from vqa.features import precision, variants
from vqa.features.backbone import Backbone
from vqa.features.precision import arithmetic, has_native_bf16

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


@pytest.fixture
def set_native(monkeypatch):
    """Says whether this CPU has bf16. torch can compute in it on any, if slowly."""

    def set_to(native):
        for module in (precision, variants):
            monkeypatch.setattr(module, "has_native_bf16", lambda _: native)

    return set_to


def relative_error(values, exact):
    return float((values.float() - exact.float()).norm() / exact.float().norm())


class ProductTypes(TorchDispatchMode):
    """Notes the type of what each convolution, matrix product and attention kernel is given."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(name in str(function) for name in ("convolution", "mm.", "attention")):
            self.seen.add(args[0].dtype)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize(("native", "kernels"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_near_float32_and_its_slow_kernels_are_never_run(set_native, name, native, kernels):
    set_native(native)
    exact = tiny_backbone(name=name).encode([picture(0)]).values
    backbone = Backbone.from_description(tiny_backbone(name=name, precision="bfloat16").describe())
    backbone.load()
    with ProductTypes() as products:
        values = backbone.encode([picture(0)]).values
    assert products.seen == {kernels}
    assert values.dtype == torch.float16
    assert 1e-3 < relative_error(values, exact) < 3e-2


def test_float32_kernels_give_bfloat16s_own_products(set_native):
    generator = torch.Generator().manual_seed(0)
    inputs, weight = torch.randn(2, 32, 64, generator=generator)
    products = []
    for native in (True, False):
        set_native(native)
        with arithmetic(CPU, "bfloat16"):
            products.append(torch.nn.functional.linear(inputs, weight=weight))
    assert products[0].eq(products[1]).float().mean() > 0.99  # the order of the sum may tip a rounding


@pytest.fixture
def winograd_calls(monkeypatch):
    """Takes this CPU for one with AVX2 alone, and lists the calls of NNPACK."""
    if not torch.backends.nnpack.is_available():
        pytest.skip("NNPACK does not run here")
    calls, kernel = [], torch._nnpack_spatial_convolution
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch, "_nnpack_spatial_convolution", lambda *args: calls.append(1) or kernel(*args))
    return calls


@pytest.mark.parametrize("seed", range(12))
def test_winograd_gives_torchs_convolution_at_any_shape(winograd_calls, seed):
    torch.manual_seed(seed)
    images, height, width, outputs = (int(torch.randint(1, most, ())) for most in (4, 3 + 2 * seed, 20, 70))
    layer = torch.nn.Conv2d(64 + seed, outputs, 3, padding=1, bias=seed % 2 == 0).requires_grad_(False)
    layer.to(memory_format=torch.channels_last)
    pixels = torch.randn(images, height, width, 64 + seed).permute(0, 3, 1, 2)
    with arithmetic(CPU):
        values = layer(pixels)
    assert len(winograd_calls) == images
    torch.testing.assert_close(values, layer(pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "other", [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"kernel_size": (3, 1)}]
)
def test_other_convolutions_are_left_to_torch(winograd_calls, other):
    layer = torch.nn.Conv2d(128, 8, **{"kernel_size": 3, "padding": 1} | other)
    pixels = torch.randn(1, 128, 9, 9)
    with arithmetic(CPU):
        values = layer(pixels)
    assert not winograd_calls
    assert torch.equal(values, layer(pixels))


def test_a_backbones_grids_are_the_same_by_either_kernel(winograd_calls, monkeypatch):
    backbone = tiny_backbone(name="resnet18")
    by_winograd = backbone.encode([picture(0), picture(1)]).values
    assert len(winograd_calls) == 2 * 13  # its blocks have 16 convolutions, and three have a stride
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    direct = backbone.encode([picture(0), picture(1)]).values
    assert len(winograd_calls) == 2 * 13
    assert relative_error(by_winograd, direct) < 2e-4


def test_bfloat16_never_overflows_the_stores_float16():
    network = tiny_backbone().load()
    network.trunk.register_forward_hook(lambda _module, _inputs, grids: torch.full_like(grids, 1e6))
    with arithmetic(CPU, "bfloat16"):
        assert network(torch.zeros(1, 64, 64, 3)).eq(65504).all()


def test_float32_turns_off_tf32_and_the_callers_autocast_for_its_own_time_only():
    with arithmetic(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32
    exact = tiny_backbone().encode([picture(0)]).values
    backbone = tiny_backbone()
    backbone.load()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(backbone.encode([picture(0)]).values, exact)


@pytest.mark.parametrize(
    ("name", "native", "expected"),
    [("test_vit", True, "bfloat16"), ("test_vit", False, "float32"), ("test_resnet", True, "float32")],
)
def test_auto_takes_bfloat16_only_for_a_transformer_and_where_it_is_native(
    images, cache, set_native, name, native, expected
):
    set_native(native)
    backbone = tiny_backbone(name=name, precision="auto")
    values = prepare(images, cache, backbone).read(range(8)).values
    assert backbone.describe()["precision"] == expected
    first_batch = [picture(seed) for seed in range(8)]
    assert torch.equal(values, Backbone.from_description(backbone.describe()).encode(first_batch).values)


@pytest.mark.parametrize(("cached", "native"), [("float32", True), ("bfloat16", False)])
def test_auto_goes_on_with_the_cache_that_is_there(images, cache, set_native, monkeypatch, cached, native):
    set_native(native)
    prepare(dict(list(images.items())[:6]), cache, tiny_backbone(precision=cached))
    prepare(images, cache, tiny_backbone(precision="auto"))
    assert len(stored_keys(cache)) == 10
    forbid_loading(monkeypatch)
    for storage in ("float16", "int8"):
        backbone = tiny_backbone(precision="auto", storage=storage)
        prepare(images, cache, backbone)
        assert backbone.describe()["precision"] == cached


def test_a_precision_that_is_asked_for_is_never_served_the_others_grids(images, cache):
    exact = prepare(images, cache).read([0]).values
    rounded = prepare(images, cache, tiny_backbone(precision="bfloat16")).read([0]).values
    assert not torch.equal(rounded, exact)
