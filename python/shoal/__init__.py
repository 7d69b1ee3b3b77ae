"""Train, evaluate and run Hugging Face language models, in one process with PyTorch and JAX."""

from shoal._early_stopping import EarlyStopping
from shoal._jobs import Scores, evaluate, export, plan
from shoal._losses import Loss, jax_loss, torch_loss
from shoal._mesh import Mesh, PartitionSpec, Replicate, Shard
from shoal._model import Model, load
from shoal._native import Answer, Error, InputError, Metrics, Tensor, version
from shoal._recipe import Recipe
from shoal._sharding import DistributedTensor, distribute_module, distribute_tensor, mark_sharding
from shoal._trainer import Callback, Trainer, WandB

__version__ = version
__all__ = [
    "Answer",
    "Callback",
    "DistributedTensor",
    "EarlyStopping",
    "Error",
    "InputError",
    "Loss",
    "Mesh",
    "Metrics",
    "Model",
    "PartitionSpec",
    "Recipe",
    "Replicate",
    "Scores",
    "Shard",
    "Tensor",
    "Trainer",
    "WandB",
    "distribute_module",
    "distribute_tensor",
    "evaluate",
    "export",
    "jax_loss",
    "load",
    "mark_sharding",
    "plan",
    "torch_loss",
]
