"""Stands in for a GPU: CPU tensors that take a device's path, and records of what is asked of them."""

import threading

import pytest
import torch

from fourfold.inputs.containers import tensors

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Operations:
    """The threads that touch any `Remote` meanwhile, and the types of the results."""

    active = None

    def __enter__(self):
        self.threads, self.dtypes, Operations.active = set(), set(), self
        return self

    def __exit__(self, *_):
        Operations.active = None


class Remote(torch.Tensor):
    """Like a CUDA tensor, it gives up its values only when forced. So do the results of its operations."""

    is_cpu = False

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("this tensor is on a device")
        return self.as_subclass(torch.Tensor).numpy(force=True)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if (seen := Operations.active) is not None:
            seen.threads.add(threading.get_ident())
            if isinstance(result, torch.Tensor):
                seen.dtypes.add(result.as_subclass(torch.Tensor).dtype)
        return result

    @classmethod
    def each(cls, arguments):
        return {
            name: value.as_subclass(cls) if torch.is_tensor(value) else value
            for name, value in arguments.items()
        }


@pytest.fixture
def crossed(monkeypatch):
    """Everything that is brought to the host."""
    arrays, download = [], tensors.download
    monkeypatch.setattr(tensors, "download", lambda tensor: arrays.append(got := download(tensor)) or got)
    return arrays
