"""A pretend accelerator: tensors that compute on the CPU, but refuse to mix with the CPU's as a GPU's do.

It cannot be removed from a process, so `install` is for a process of its own.
"""

import torch
from torch.utils import _pytree as tree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "pretend"
# Operations that a GPU lets a CPU tensor into: copies, and the indices of indexing
CROSSING = {aten.copy_, aten._to_copy, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Operations after which the host would wait for a GPU, besides a copy to the host
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}
_libraries, waits = [], []


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        options = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=f"{NAME}:0", **options)
        self.inner = inner
        return self

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return Pretend(tensors["inner"])

    def __repr__(self):
        return f"Pretend({self.inner!r})"

    def tolist(self):
        waits.append("tolist")
        return self.inner.tolist()

    def untyped_storage(self):
        return self.inner.untyped_storage()

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_cpu = [x for x in tree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.is_cpu]
        indexes_the_cpu = function.overloadpacket != aten.copy_ and any(x is args[0] for x in on_cpu)
        if any(x.ndim for x in on_cpu) and (function.overloadpacket not in CROSSING or indexes_the_cpu):
            raise RuntimeError(f"{function} got tensors on two devices, {NAME} and cpu.")
        inner_args, inner_kwargs = tree.tree_map_only(cls, lambda x: x.inner, (args, kwargs))
        leaves = (kwargs.get("device") or torch.device(NAME)).type == "cpu"
        if "device" in kwargs:
            inner_kwargs["device"] = torch.device("cpu")
        result = function(*inner_args, **inner_kwargs)
        leaves = leaves or (function.overloadpacket == aten.copy_ and args[0].is_cpu)
        by_mask = "index" in function.name() and any(
            x.dtype == torch.bool for x in tree.tree_leaves(args[1]) if isinstance(x, torch.Tensor)
        )
        if leaves or by_mask or function.overloadpacket in WAITING:
            waits.append(function.name())
        if leaves or result is None:
            return result
        return return_and_correct_aliasing(
            function, args, kwargs, tree.tree_map_only(torch.Tensor, cls, result)
        )


class Module(_DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def get_rng_state(self, _device):
        return torch.get_rng_state()

    def set_rng_state(self, state, _device):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def install():
    _setup_privateuseone_for_python_backend(NAME, Module())
    _libraries.append(library := torch.library.Library("aten", "IMPL"))

    def on_device(function):
        def make(*args, **kwargs):
            return Pretend(function(*args, **kwargs | {"device": torch.device("cpu")}))

        return make

    for function in (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
    ):
        library.impl(function, on_device(function), "PrivateUse1")
    library.impl("_copy_from", lambda source, to, _=False: (to.inner.copy_(source), to)[1], "PrivateUse1")
    torch.__future__.set_swap_module_params_on_conversion(True)
    return torch.device(NAME)
