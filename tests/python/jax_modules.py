"""StableHLO text, parsed and compiled by the XLA inside JAX, which is newer than the CPU plugin's."""

import jax
import jax.numpy as jnp
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax.extend.mlir import ir

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
TYPES = {"bf16": jnp.bfloat16, "f32": jnp.float32, "i32": jnp.int32, "ui8": jnp.uint8}


def compile_module(text):
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        devices = jax.devices()[: ir.IntegerAttr(module.operation.attributes["mhlo.num_partitions"]).value]
        options = compiler.get_compile_options(1, len(devices), [[device.id for device in devices]])
        options.executable_build_options.use_spmd_partitioning = len(devices) > 1
        options.executable_build_options.use_shardy_partitioner = True
        options.executable_build_options.debug_options.xla_backend_optimization_level = 0
        return devices[0].client.compile_and_load(module, xla_client.DeviceList(tuple(devices)), options)


def custom_calls(text):
    """What defines each of a module's custom calls."""
    calls = []

    def visit(operation):
        if operation.name == "stablehlo.custom_call":
            attributes = operation.attributes
            call = {
                name: str(attributes[name]) for name in ("api_version", "operand_layouts", "result_layouts")
            }
            call["target"] = ir.StringAttr(attributes["call_target_name"]).value
            call["config"] = ir.StringAttr(attributes["backend_config"]).value
            for name, values in [("operands", operation.operands), ("results", operation.results)]:
                call[name] = [(tuple(each.type.shape), TYPES[str(each.type.element_type)]) for each in values]
            calls.append(call)
        return ir.WalkResult.ADVANCE

    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        module.operation.walk(visit)
    return calls
