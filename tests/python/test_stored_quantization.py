"""Safetensors that hold FP8 or MXFP4, against the values that they stand for."""

import pytest
import torch
from reference import copy_model, load, mean_loss, random_rows, shoal_loss, shoal_train
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROWS = random_rows(30, 9, 21)
FP8 = torch.float8_e4m3fn


def as_fp8(block, ending, restore):
    """Blocks of that shape, cut short at the edges, have a scale each."""

    def change(tensors):
        for name in [name for name in tensors if name.endswith("proj.weight")]:
            rows, columns = tensors[name].shape
            height, width = block[0] or rows, block[1] or columns
            scales = 0.002 + torch.linspace(0, 0.01, -(-rows // height) * -(-columns // width)).reshape(
                -(-rows // height), -1
            )
            spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
            levels = (tensors[name] / spread).clamp(-448, 448).to(FP8)
            if restore:
                tensors[name] = levels.float() * spread
            else:
                tensors |= {name: levels, name + ending: scales.squeeze() if scales.numel() == 1 else scales}
        return tensors

    return change


@pytest.mark.parametrize(
    ("family", "block", "ending", "settings"),
    [
        ("qwen3_moe", (32, 32), "_scale_inv", {"quant_method": "fp8", "weight_block_size": [32, 32]}),
        ("ministral3", (0, 0), "_scale_inv", {"quant_method": "fp8", "weight_block_size": None}),
        ("llama", (1, 0), "_scale", {"quant_method": "compressed-tensors", "format": "float-quantized"}),
    ],
)
def test_fp8(shoal, tiny_model, tmp_path, family, block, ending, settings):
    stored = copy_model(
        tiny_model(family),
        tmp_path / "fp8",
        weights=as_fp8(block, ending, False),
        quantization_config=settings,
    )
    plain = copy_model(tiny_model(family), tmp_path / "plain", weights=as_fp8(block, ending, True))
    assert shoal_loss(shoal, stored, ROWS, tmp_path) == pytest.approx(mean_loss(load(plain), ROWS), abs=2e-5)
    run = shoal_train(shoal, stored, ROWS, tmp_path / "run", "--steps", 2, "--lr", 0.01)
    assert mean_loss(load(run / "model"), ROWS) == pytest.approx(
        shoal_loss(shoal, run, ROWS, tmp_path), abs=2e-5
    )


def as_mxfp4(restore):
    def change(tensors):
        torch.manual_seed(0)
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
            if restore:
                tensors[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
            else:
                tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        return tensors

    return change


def test_mxfp4(shoal, tiny_model, tmp_path):
    base = tiny_model("gpt_oss", hidden_size=64, intermediate_size=96)
    stored = copy_model(
        base, tmp_path / "mxfp4", weights=as_mxfp4(False), quantization_config={"quant_method": "mxfp4"}
    )
    plain = load(copy_model(base, tmp_path / "plain", weights=as_mxfp4(True)))
    shoal("export", stored, "--format", "hf", "--precision", "f32", "--out", tmp_path / "hf")
    torch.testing.assert_close(load(tmp_path / "hf").state_dict(), plain.state_dict(), rtol=0, atol=0)
    # The experts' inputs are rounded to 8 bits.
    assert shoal_loss(shoal, stored, ROWS, tmp_path) == pytest.approx(mean_loss(plain, ROWS), abs=1e-2)
    run = shoal_train(shoal, stored, ROWS, tmp_path / "run", "--lora", 4, "--steps", 5, "--lr", 0.01)
    assert shoal_loss(shoal, run, ROWS, tmp_path) < mean_loss(plain, ROWS) - 0.5


@pytest.mark.parametrize("method", ["awq", "gptq", "bitsandbytes"])
def test_other_quantisations_are_refused_with_the_original_model(shoal, tiny_model, tmp_path, method):
    model = copy_model(
        tiny_model(),
        tmp_path / "model",
        quantization_config={"quant_method": method},
        _name_or_path="org/whole",
    )
    said = shoal.refuses("run", model, "Hi")
    assert method in said and "org/whole" in said
