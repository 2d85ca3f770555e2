"""The pretend device computes as the CPU does, and catches faults that a CPU lets pass."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from tests.gpu.pretend.stream import DeviceFault
from tests.gpu.steps import GPU, watching
from tests.support import train

FAULTS = {  # what is done with a tensor on the device, and the complaint
    "a tensor made on the host": (lambda x: x + torch.ones(len(x)), "two devices"),
    "the host's generator": (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    "float64": (lambda x: x.double(), "float64"),
    "NumPy": (lambda x: x.numpy(), "NumPy"),
    "a branch on a value": (lambda x: bool(x.sum() > 0), "waits"),
    "a list of values": (lambda x: x.tolist(), "waits"),
    "indexing by a mask": (lambda x: x[x > 0], "waits"),
    "indexing by a list": (lambda x: x[[0, 1]], "waits"),
    "a size that depends on values": (lambda x: x.unique(), "waits"),
    "a tensor from a list": (lambda x: torch.tensor([1, 2], device=x.device), "waits"),
    "a copy that is not pinned": (lambda x: torch.ones(2).to(x.device, non_blocking=True), "not pinned"),
}


@pytest.fixture
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    yield
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_passes_on_the_cpu_and_fails_on_the_device_in_any_thread(name, no_waiting):
    fault, complaint = FAULTS[name]
    fault(torch.ones(3))
    with pytest.raises(DeviceFault, match=complaint):
        fault(torch.ones(3, device="cuda"))
    with ThreadPoolExecutor(1) as thread, pytest.raises(DeviceFault, match=complaint):
        thread.submit(lambda: fault(torch.ones(3, device="cuda"))).result()


def test_a_wait_planted_in_a_step_fails_the_command(shapes, tmp_path):
    planted = LambdaCallback(on_before_backward=lambda trainer, model, loss: loss.item())
    with watching(planted), pytest.raises(DeviceFault, match="waits"):
        train(tmp_path, *shapes, *GPU, "model=blind")


def test_float16_planted_in_a_step_fails_the_command(shapes, tmp_path):
    def plant(trainer, model):
        layer = next(module for module in model.modules() if isinstance(module, torch.nn.Linear))
        layer.forward = torch.autocast("cuda", torch.float16)(layer.forward)

    with watching(LambdaCallback(on_train_start=plant)), pytest.raises(AssertionError, match="float16"):
        train(tmp_path, *shapes, *GPU, "model=blind")


def test_a_pinned_buffer_may_be_filled_again_only_after_its_event(no_waiting):
    buffer = torch.zeros(4, pin_memory=True)
    copied = torch.cuda.Event()
    buffer[:2].to("cuda", non_blocking=True)
    copied.record()
    copied.synchronize()
    buffer.numpy()[:] = 1

    buffer[:2].to("cuda", non_blocking=True)
    copied.record()
    buffer.numpy()[:] = 2
    with pytest.raises(DeviceFault, match="overwritten"):
        copied.synchronize()


def test_a_copy_to_the_host_arrives_only_once_it_is_waited_for():
    copied = torch.ones(2, device="cuda").to("cpu", non_blocking=True)
    assert copied.isnan().all()
    torch.cuda.synchronize()
    assert copied.tolist() == [1, 1]


def test_an_lstm_has_the_gradients_that_it_has_on_the_cpu():
    torch.manual_seed(0)
    on_cpu = torch.nn.LSTM(3, 4)
    on_device = copy.deepcopy(on_cpu).cuda()
    words = torch.randn(5, 2, 3)
    on_cpu(words)[0].square().sum().backward()
    on_device(words.cuda())[0].square().sum().backward()
    for expected, parameter in zip(on_cpu.parameters(), on_device.parameters(), strict=True):
        assert parameter.grad.is_cuda
        torch.testing.assert_close(parameter.grad.cpu(), expected.grad)
