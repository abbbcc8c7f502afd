"""A search's keys and values, kept so that neither a new step nor a finished sentence copies them all."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache


class SearchCache(EncoderDecoderCache):
    """It grows by `update` and loses rows by `shrink`. The inherited ways to change a cache do not apply."""

    def __init__(self, depth: int) -> None:
        self.stores = [Store() for _ in range(2 * depth)]
        super().__init__(Cache(layers=[*self.stores[:depth]]), Cache(layers=[*self.stores[depth:]]))

    def shrink(self, fewer_rows: Callable[[Tensor], Tensor]) -> None:
        for store in self.stores:
            store.hold([fewer_rows(buffer) for buffer in store.buffers], store.get_seq_length())


class Store(DynamicLayer):
    """One attention's keys and values, at the start of buffers that double when they are full."""

    buffers: list[Tensor]  # each [batch, heads, room, d_k or d_v]

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        start, added = self.get_seq_length(), [key_states, value_states]
        end = start + key_states.shape[2]
        if not start:
            buffers = [new.contiguous() for new in added]
        else:
            buffers = [old if end <= old.shape[2] else _with_room(old, 2 * end) for old in self.buffers]
            for buffer, new in zip(buffers, added, strict=True):
                buffer[:, :, start:end] = new
        self.hold(buffers, end)
        return self.keys, self.values

    def hold(self, buffers: list[Tensor], length: int) -> None:
        self.buffers, self.is_initialized = buffers, True
        self.keys, self.values = (buffer[:, :, :length] for buffer in buffers)


def _with_room(buffer: Tensor, room: int) -> Tensor:
    batch, heads, length, width = buffer.shape
    larger = buffer.new_empty(batch, heads, room, width)
    larger[:, :, :length] = buffer
    return larger
