"""A pytest plugin that gives its process a pretend CUDA device, for good:

    python -m pytest -p tests.gpu.pretend.plugin tests/gpu

It relies on private parts of torch, so `tests/gpu/test_without_a_card.py` names the version that it suits.
"""

import contextlib
import gc
import threading
from types import SimpleNamespace

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.gpu.pretend import stream
from tests.gpu.pretend.tensors import PretendGenerator, PretendMode, PretendTensor, backward

NAME = "Pretend GPU"
MEMORY = 16 * 2**30
CARD = SimpleNamespace(name=NAME, major=8, minor=0, total_memory=MEMORY, uuid="pretend")
CONSTANT_ANSWERS = {
    "_lazy_init": None,
    "current_device": 0,
    "device_count": 1,
    "empty_cache": None,
    "get_arch_list": ["sm_80"],
    "get_device_capability": (CARD.major, CARD.minor),
    "get_device_name": NAME,
    "get_device_properties": CARD,
    "get_rng_state_all": [],  # it draws from the CPU's generator
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "mem_get_info": (MEMORY, MEMORY),
    "set_device": None,
    "current_stream": stream.Stream(),
    "default_stream": stream.Stream(),
    "stream": contextlib.nullcontext(),
}


def pytest_configure():
    _replace_cuda_functions()
    _avoid_cuda_libraries()
    _enable_backward()
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # a parameter's class must change
    for supported in (optimizer._foreach_supported_types, _foreach_utils._foreach_supported_types):
        supported.append(PretendTensor)
    _enter_in_new_threads()
    _enter()


def pytest_runtest_teardown():
    gc.freeze()  # the commands collect garbage on a GPU, which takes long among the libraries' objects


def _replace_cuda_functions():
    for name, answer in CONSTANT_ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda index: 0
    torch.cuda.synchronize = lambda device=None: stream.wait("torch.cuda.synchronize")
    torch.cuda.set_sync_debug_mode = stream.set_sync_debug_mode
    torch.cuda.Event = stream.Event
    torch.cuda.Stream = stream.Stream
    torch.Generator = PretendGenerator
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch._C._ensureCUDADeviceGuardSet()


def _avoid_cuda_libraries():
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)


def _enable_backward():
    _setup_privateuseone_for_python_backend("pretend")  # else autograd asks the CUDA driver for a stream
    run_backward = torch.autograd._engine_run_backward

    def run_on_the_host(*args, **kwargs):
        backward.running = True
        try:
            return run_backward(*args, **kwargs)
        finally:
            backward.running = False

    torch.autograd._engine_run_backward = run_on_the_host


def _enter():
    """Torch keeps these settings for each thread."""
    torch.autograd.set_multithreading_enabled(False)
    torch._C._set_only_lift_cpu_tensors(
        True
    )  # torch.tensor(..., device=) then copies, where the mode sees it
    PretendMode().__enter__()


def _enter_in_new_threads():
    start = threading.Thread.start

    def start_on_the_device(thread):
        run = thread.run

        def enter_and_run():
            _enter()
            try:
                run()
            finally:
                torch._C._pop_torch_dispatch_stack(None)

        thread.run = enter_and_run
        start(thread)

    threading.Thread.start = start_on_the_device
