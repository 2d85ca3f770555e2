"""Tensors that say they are on `cuda:0` and keep their values on the CPU, and the rules they obey."""

import threading
from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from tests.gpu.pretend import stream
from tests.gpu.pretend.kernels import CUDA_ONLY
from tests.gpu.pretend.stream import DeviceFault

aten = torch.ops.aten
CPU = torch.device("cpu")
CUDA = torch.device("cuda:0")
DEVICE_OF = torch.ops.prim.device.default
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class _Backward(threading.local):
    """Autograd asks a CUDA tensor for a real stream, so while it runs all tensors say they are on the CPU."""

    running = False


backward = _Backward()


class PretendTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            on_host.shape,
            strides=on_host.stride(),
            storage_offset=on_host.storage_offset(),
            dtype=on_host.dtype,
            device=CUDA,
            dispatch_device=True,
        )
        tensor.on_host = on_host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise DeviceFault("A tensor on the device cannot be converted to NumPy")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"PretendTensor({self.on_host})"


class PretendGenerator(torch.Generator):
    """An operation gets a plain generator in its place, so those for CUDA are known by their address."""

    for_cuda = {}  # noqa: RUF012

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        if torch.device(device).type == "cuda":
            cls.for_cuda[generator._cdata] = generator
        return generator

    @property
    def device(self):
        return CUDA if self._cdata in self.for_cuda else CPU


class PretendMode(TorchDispatchMode):
    """Also sees the operations that have no pretend tensor among their arguments, such as factories."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled, and the guard against it is slow

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is DEVICE_OF:
            return CPU if backward.running else CUDA
        if _is_composite(op):  # these arrive whole in inference mode
            with self:
                return op.decompose(*args, **kwargs or {})
        return _dispatch(op, args, kwargs or {})


@cache
def _is_composite(op):
    return op.namespace == "aten" and op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")


def _dispatch(op, args, kwargs):
    if op is DEVICE_OF:
        return CPU if backward.running else CUDA
    if op is aten.is_pinned.default:
        return _is_pinned(args[0])
    if op is aten._pin_memory.default:
        return _pin(args[0].clone())
    if op is aten.record_stream.default:
        return None

    tensors = _tensors([*args, *kwargs.values()])
    from_device = any(map(_on_device, tensors))
    to_device = from_device
    if kwargs.get("device") is not None and not backward.running:
        to_device = kwargs["device"].type == "cuda"
    if not (from_device or to_device):
        if kwargs.get("pin_memory"):
            return _pin(op(*args, **kwargs | {"pin_memory": False}))
        _check_generator(op, kwargs, "cpu")
        return op(*args, **kwargs)

    host_args = _map_tensors(_unwrap, args)
    host_kwargs = {name: _map_tensors(_unwrap, value) for name, value in kwargs.items()}
    if "device" in kwargs:
        host_kwargs["device"] = CPU
    host_kwargs.pop("pin_memory", None)
    result = CUDA_ONLY.get(op, op)(*host_args, **host_kwargs)

    if op is aten.copy_.default:
        _transfer(args[1], args[0], non_blocking=len(args) > 2 and args[2])
        return args[0]
    if op is aten._to_copy.default:
        non_blocking = kwargs.get("non_blocking", False)
        copy = _wrap(result) if to_device else _pin(result) if non_blocking else result
        _transfer(args[0], copy, non_blocking)
        return copy
    if not backward.running:
        if kwargs.get("device") is None:  # new_zeros and its like may name another device
            _check_devices(op, args, tensors)
        _check_generator(op, kwargs, "cuda")
    if _waits(op, args, kwargs):
        stream.wait(op)
    if not to_device:
        return result
    result = _map_tensors(_wrap, result)
    if op._schema.is_mutable and result is not None:
        return return_and_correct_aliasing(op, args, kwargs, result)
    return result


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _map_tensors(function, value):
    """Torch's pytrees would take most of the tests' time."""
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _unwrap(tensor):
    return tensor.on_host if _on_device(tensor) else tensor


def _wrap(on_host):
    if on_host.dtype == torch.float64:
        raise DeviceFault("float64 on the device: most cards are dozens of times slower with it")
    if torch.is_inference_mode_enabled() and not on_host.is_inference():  # a view of an ordinary tensor
        with torch.inference_mode(False):
            return PretendTensor(on_host)
    return PretendTensor(on_host)


def _transfer(source, target, non_blocking):
    if _on_device(source) == _on_device(target) or backward.running or not source.numel():
        return
    on_host = source if _on_device(target) else target
    if not non_blocking:
        stream.wait(f"a blocking copy from {source.device} to {target.device}")
    elif not _is_pinned(on_host):
        stream.wait(f"a copy from {source.device} to {target.device} through memory that is not pinned")
    elif on_host is source:
        stream.upload_from(source)
    else:
        stream.download_to(target)


def _check_devices(op, args, tensors):
    """CUDA takes from the host a single number that it only reads, and indices."""
    if op.overloadpacket in INDEXING:
        mixed = not _on_device(args[0]) or any(map(_is_host_array, args[2:3]))
    else:
        writes_to_host = op._schema.is_mutable and any(map(_on_host, _tensors(args[:1])))
        mixed = writes_to_host or any(map(_is_host_array, tensors))
    if mixed:
        raise DeviceFault(f"{op} got tensors on two devices, cuda:0 and cpu")


def _check_generator(op, kwargs, device_type):
    generator = kwargs.get("generator")
    if generator is not None and (generator._cdata in PretendGenerator.for_cuda) != (device_type == "cuda"):
        raise DeviceFault(f"{op} on {device_type} got another device's generator")


def _waits(op, args, kwargs):
    """Whether the host needs a value from the device, if only to know the result's size."""
    if op.overloadpacket in INDEXING:
        indices = [index for index in args[1] if index is not None]
        has_mask = any(index.dtype == torch.bool for index in indices)
        puts_a_number = len(args) > 2 and _on_host(args[2])
        if has_mask and puts_a_number and len(indices) == 1:  # torch makes this a masked_fill_
            return False
        return has_mask or puts_a_number or any(map(_on_host, indices))
    if kwargs.get("output_size") is not None:  # of repeat_interleave
        return False
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags


def _on_device(value):
    return isinstance(value, PretendTensor)


def _on_host(value):
    return isinstance(value, torch.Tensor) and not _on_device(value)


def _is_host_array(value):
    return _on_host(value) and value.ndim > 0


def _pin(tensor):
    tensor.untyped_storage().pretend_pinned = True  # on the storage, so that views are pinned too
    return tensor


def _is_pinned(tensor):
    return _on_host(tensor) and hasattr(tensor.untyped_storage(), "pretend_pinned")
