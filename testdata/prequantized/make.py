"""Make one quantized matrix for each kind of checkpoint, with the weights that the kind's own library decodes from it.

Needs `pip install torch transformers compressed-tensors auto-round autoawq`. Each file has the checkpoint's tensors,
the decoded weights as `expected`, and in its metadata the `quantization_config` and the GGUF type that holds them.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import compress_module, decompress_module
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, initialize_module_for_quantization
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

HERE = Path(__file__).parent
ROWS, COLUMNS, GROUP = 32, 128, 64

Tensors = dict[str, torch.Tensor]
Case = tuple[dict[str, Any], Tensors, torch.Tensor]


def words(*shape: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def group_scales() -> torch.Tensor:
    return (0.01 + torch.rand(COLUMNS // GROUP, ROWS)).half()


def fp8(block: list[int] | None, scale_format: str = "float", stack: tuple[int, ...] = ()) -> Case:
    config = {"quant_method": "fp8", "weight_block_size": block, "scale_fmt": scale_format}
    quantizer = SimpleNamespace(quantization_config=SimpleNamespace(**config))
    stored = Fp8Quantize(quantizer).convert({"m.weight": torch.randn(*stack, ROWS, COLUMNS) / 50})
    scales = stored["m.weight_scale_inv"].float()
    decoded = Fp8Dequantize(quantizer)._dequantize_one(stored["m.weight"], scales, torch.float32)
    return config, {name.removeprefix("m."): tensor for name, tensor in stored.items()}, decoded


def overhanging_fp8() -> Case:
    """As DeepSeek-V3 has, whose 576 rows are four and a half blocks. The shapes alone suggest blocks of 12 rows."""
    config, stored, decoded = fp8([16, 32])
    return config, stored | {"weight": stored["weight"][:24]}, decoded[:24]


def gpt_oss() -> Case:
    blocks = torch.randint(0, 256, (2, ROWS // 2, COLUMNS // 32, 16), dtype=torch.uint8)
    scales = torch.randint(115, 130, blocks.shape[:-1], dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    return {"quant_method": "mxfp4"}, {"weight_blocks": blocks, "weight_scales": scales}, decoded


def quantize_module(module: torch.nn.Linear, arguments: QuantizationArgs) -> None:
    """Rounds to the nearest level, and leaves the module as compressed-tensors saves it."""
    initialize_module_for_quantization(module, QuantizationScheme(targets=["Linear"], weights=arguments))
    weight, overall = module.weight.data, None
    if hasattr(module, "weight_global_scale"):
        overall = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    groups = weight.reshape(*module.weight_scale.shape, -1)
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, overall)
    module.weight_scale.data, module.weight_zero_point.data = scales, zeros
    compress_module(module)


def compressed(columns: int = COLUMNS, **settings: object) -> Case:
    module = torch.nn.Linear(columns, ROWS, bias=False, dtype=torch.bfloat16)
    quantize_module(module, QuantizationArgs(**settings))
    stored = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    if stored["weight_scale"].dtype == torch.bfloat16:
        # So that the product is not rounded.
        module.weight_scale.data = module.weight_scale.data.float()
    decompress_module(module)
    return {"quant_method": "compressed-tensors"}, stored, module.weight.data.float()


def nvfp4(columns: int = COLUMNS) -> Case:
    scales = {"scale_dtype": torch.float8_e4m3fn, "zp_dtype": torch.float8_e4m3fn}
    return compressed(columns, type="float", num_bits=4, strategy="tensor_group", group_size=16, **scales)


def modelopt() -> Case:
    """The same codes and scales under ModelOpt's names, which vLLM reads with one kernel."""
    _, stored, decoded = nvfp4()
    own = {"weight": stored["weight_packed"], "weight_scale_2": 1 / stored["weight_global_scale"][0]}
    own |= {"weight_scale": stored["weight_scale"], "input_scale": torch.tensor(0.5)}
    return {"quant_method": "modelopt"}, own, decoded


def gptq(bits: int, sym: bool, layout: str = "gptq", shuffled: bool = False) -> Case:
    library = qlinear_torch_zp if layout == "gptq" else qlinear_torch
    module = library.QuantLinear(bits, GROUP, COLUMNS, ROWS, bias=False, g_idx=True)
    module.device = "cpu"
    linear, scales = torch.nn.Linear(COLUMNS, ROWS, bias=False), group_scales().t()
    linear.weight.data = torch.randn(ROWS, COLUMNS) * 2 ** (bits - 3)
    module.pack(linear, scales, 2 ** (bits - 1) if sym else torch.randint(1, 2**bits, scales.shape), device="cpu")
    if shuffled:
        module.g_idx = module.g_idx[torch.randperm(COLUMNS)]
    stored = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    module.scales = module.scales.float()
    config = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "sym": sym, "checkpoint_format": layout}
    return config, stored | {"bias": torch.zeros(ROWS).half()}, module(torch.eye(COLUMNS)).t()


def awq() -> Case:
    codes, zeros, scales = words(COLUMNS, ROWS // 8), words(COLUMNS // GROUP, ROWS // 8), group_scales()
    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM", "zero_point": True}
    decoded = dequantize_gemm(codes, zeros, scales.float(), 4, GROUP).t()
    return config, {"qweight": codes, "qzeros": zeros, "scales": scales}, decoded


def main() -> None:
    torch.manual_seed(1)
    integers: dict[str, Any] = {"strategy": "group", "group_size": GROUP}
    exponents = integers | {"group_size": 32, "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    cases = {
        "awq": ("q5_0", awq()),
        "compressed-fp8-rows": ("f32", compressed(type="float", num_bits=8, strategy="channel")),
        "compressed-int4": ("q4_0", compressed(num_bits=4, **integers)),
        "compressed-int4-zeros": ("q5_0", compressed(num_bits=4, symmetric=False, **integers)),
        "compressed-int8": ("q8_0", compressed(num_bits=8, **integers)),
        "compressed-mxfp4": ("mxfp4", compressed(type="float", num_bits=4, **exponents)),
        "compressed-nvfp4": ("f32", nvfp4()),
        "compressed-nvfp4-narrow": ("f32", nvfp4(48)),
        "fp8-blocks": ("f32", overhanging_fp8()),
        "fp8-exponents": ("f32", fp8([16, 64], "ue8m0", (2,))),
        "fp8-one-scale": ("f32", fp8(None)),
        "gpt-oss": ("mxfp4", gpt_oss()),
        "gptq-2": ("q4_0", gptq(2, sym=False)),
        "gptq-4": ("q4_0", gptq(4, sym=True)),
        "gptq-4-shuffled": ("f32", gptq(4, sym=False, shuffled=True)),
        "gptq-8": ("q8_0", gptq(8, sym=True)),
        "gptq-v2": ("q5_0", gptq(4, sym=False, layout="gptq_v2")),
        "modelopt-nvfp4": ("f32", modelopt()),
    }
    for name, (gguf_type, (config, stored, decoded)) in cases.items():
        tensors = {f"m.{key}": tensor.contiguous() for key, tensor in stored.items()}
        metadata = {"quantization_config": json.dumps(config), "type": gguf_type}
        save_file(tensors | {"expected": decoded.contiguous()}, HERE / f"{name}.safetensors", metadata)


if __name__ == "__main__":
    main()
