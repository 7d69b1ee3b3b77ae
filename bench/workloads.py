"""The training steps whose speed is compared, and the arithmetic that each needs."""

from dataclasses import dataclass

from bench.common import ROOT, Record, read_toml

BATCH = 4

SMOLLM2_135M = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
LLAMA32_1B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
QWEN3_06B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Workload:
    title: str
    config: Record
    lora: int = 0

    @property
    def experts(self) -> int:
        return int(self.config.get("num_local_experts", 0))

    @property
    def query_width(self) -> int:
        heads = self.config["num_attention_heads"]
        return int(heads * self.config.get("head_dim", self.config["hidden_size"] // heads))

    @property
    def linears(self) -> list[tuple[int, int]]:
        """The matrices of one block that a token passes through."""
        config = self.config
        width = config["hidden_size"]
        kv_width = self.query_width * config["num_key_value_heads"] // config["num_attention_heads"]
        feed_forward = [(width, config["intermediate_size"])] * 3 * config.get("num_experts_per_tok", 1)
        attention: list[tuple[int, int]] = [(width, self.query_width), (width, kv_width)] * 2
        return [*attention, *feed_forward]

    @property
    def block_weights(self) -> int:
        """The active ones of all blocks."""
        each = sum(a * b for a, b in self.linears) + self.config["hidden_size"] * self.experts
        return int(self.config["num_hidden_layers"] * each)

    @property
    def head_weights(self) -> int:
        return int(self.config["hidden_size"] * self.config["vocab_size"])

    def attention_per_token(self, length: int) -> float:
        """Multiply-adds of the forward pass."""
        return float(self.config["num_hidden_layers"] * 2 * self.query_width * (length + 1) / 2)

    def operations_per_token(self, length: int) -> float:
        """6 for each active weight (4 if it is frozen), and causal attention. No recomputation counts."""
        adapters = self.config["num_hidden_layers"] * self.lora * sum(a + b for a, b in self.linears)
        weights = self.block_weights + self.head_weights
        return float((4 if self.lora else 6) * weights + 6 * (adapters + self.attention_per_token(length)))


WORKLOADS = {
    "full": Workload("SmolLM2-135M, full", SMOLLM2_135M),
    "lora": Workload("SmolLM2-135M, LoRA 16", SMOLLM2_135M, lora=16),
    "moe": Workload("8 experts, top 2", read_toml(ROOT / "recipes" / "moe-small.toml")["config"]),
}
