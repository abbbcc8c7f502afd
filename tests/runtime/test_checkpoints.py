import pytest
import torch

from vanilla_transformer.runtime.checkpoints import Checkpoint, load_checkpoint, save_checkpoint


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_a_checkpoint_holds_a_buffer_of_any_type_and_shape(tmp_path, dtype, shape):
    buffer = torch.ones(shape, dtype=dtype)
    save_checkpoint(tmp_path, 1, Checkpoint({"weight/buffer": buffer}, {}))
    torch.testing.assert_close(load_checkpoint(tmp_path).of_kind("weight"), {"buffer": buffer})
