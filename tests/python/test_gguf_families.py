"""Each family as GGUF: written, run by llama.cpp, and read back."""

import pytest
import torch
from gguf_files import speaking_ascii, to_gguf
from gguf_peers import llama_cpp
from reference import assert_close, copy_model, load, mean_loss, random_rows, shoal_loss, shoal_train
from tiny_models import FAMILIES, FIRST_FAMILIES, GEMMA4_EXPERTS, MAMBA, SMALL_GEMMA4, VOCABULARY

pytestmark = pytest.mark.usefixtures("own_cache")

ROWS = random_rows(30, 9, 21)
IDS = random_rows(40)[0]["input_ids"]
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 100.0}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": 512}
LONGROPE |= {"short_factor": [1.0, 1.5, 3.0, 2.0], "long_factor": [2.0, 4.0, 9.0, 9.0]}
# What llama.cpp takes for granted.
SQUARE_STATE = {"linear_value_head_dim": 24}
FITTING = {
    "qwen3_moe": {"norm_topk_prob": True},
    "gemma2": {"query_pre_attn_scalar": 16},
    "gemma3_text": {"num_hidden_layers": 6, "layer_types": None},
    "gpt_oss": {"swiglu_limit": 7.0, "swiglu_alpha": 1.702},
    "qwen3_5_text": SQUARE_STATE,
    "qwen3_5_moe_text": SQUARE_STATE,
    "qwen3_next": SQUARE_STATE,
    "nemotron_h": {"layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]},
    "lfm2_moe": {"routed_scaling_factor": 1.0},
    "olmo3": {"num_hidden_layers": 4, "layer_types": None},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 4},
}
CASES = {
    **{family: FITTING.get(family, {}) for family in FAMILIES},
    "llama tied with llama3 rotary": {"rope_parameters": LLAMA3, "tie_word_embeddings": True},
    "granitemoehybrid experts": {"num_local_experts": 3, "position_embedding_type": "nope"},
    "granitemoehybrid mamba": {**MAMBA, "mamba_n_groups": 1, "position_embedding_type": "nope"},
    "gemma4_text small": {**SMALL_GEMMA4, "vocab_size_per_layer_input": VOCABULARY},
    "gemma4_text experts": GEMMA4_EXPERTS,
    "phi3 longrope": {
        "rope_parameters": LONGROPE,
        "original_max_position_embeddings": 512,
        "max_position_embeddings": 2048,
    },
    "deepseek_v3 plain queries": {"q_lora_rank": None},
    "nemotron_h dense": {"layers_block_type": ["linear_attention", "mlp", "full_attention", "mlp"]},
    "muse_glimmer": {"tie_word_embeddings": False},
    "qwen3_5": SQUARE_STATE,
    "qwen3_vl": {
        "rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [3, 3, 2]}
    },
}
TOO_NEW = ("lfm3", "muse_glimmer")  # for the llama.cpp that the tests install


@pytest.fixture(scope="module")
def exported(shoal, tiny_model, tmp_path_factory):
    made = {}

    def folder_and_file(case):
        if case not in made:
            source = tiny_model(case.split()[0], **CASES[case])
            folder = copy_model(source, tmp_path_factory.mktemp("gguf") / "model", weights=speaking_ascii)
            made[case] = folder, to_gguf(shoal, folder, folder.with_suffix(".gguf"), "--gguf-type", "f16")
        return made[case]

    return folder_and_file


def logits_of(model):
    with torch.no_grad():
        return model(torch.tensor([IDS])).logits[0]


def assert_likeliest(peer, logits):
    likeliest, scores = peer.likeliest(IDS), logits[-1].log_softmax(-1)
    assert likeliest == pytest.approx({token: scores[token].item() for token in likeliest}, abs=0.02)


@pytest.mark.parametrize("case", CASES)
def test_export_then_load_gives_the_same_logits(shoal, exported, tmp_path, case):
    folder, file = exported(case)
    model = load(folder)
    assert shoal_loss(shoal, file, ROWS, tmp_path) == pytest.approx(mean_loss(model, ROWS), abs=2e-5)
    said = shoal("export", file, "--format", "hf", "--precision", "f32", "--out", tmp_path / "hf").stderr
    assert "does not know" not in said
    if not hasattr(model.config, "vision_config") or case == "qwen3_5":
        assert_close(logits_of(load(tmp_path / "hf")), logits_of(model), "logits")


@pytest.mark.parametrize(
    "case", [case for case in CASES if case not in FIRST_FAMILIES and case not in TOO_NEW]
)
def test_llama_cpp_gives_transformers_probabilities(exported, case):
    folder, file = exported(case)
    with llama_cpp(file) as peer:
        assert_likeliest(peer, logits_of(load(folder)))


@pytest.mark.parametrize(
    "case", ["llama", "gpt2", "mixtral", "phi3", "qwen3_5_text", "lfm2", "gemma4_text small", "deepseek_v3"]
)
def test_llama_cpp_applies_an_adapter_to_the_untouched_file(shoal, exported, tmp_path, case):
    folder, file = exported(case)
    run = shoal_train(shoal, file, ROWS, tmp_path / "run", "--lora", 4, "--steps", 3, "--lr", 0.02)
    shoal("export", run, "--format", "gguf-lora", "--out", tmp_path / "adapter.gguf")
    shoal("export", run, "--format", "hf", "--precision", "f32", "--out", tmp_path / "hf")
    tuned = logits_of(load(tmp_path / "hf"))
    assert (tuned - logits_of(load(folder)))[-1].abs().max() > 0.2
    with llama_cpp(file, "--lora", tmp_path / "adapter.gguf") as peer:
        assert_likeliest(peer, tuned)


@pytest.mark.parametrize(("flags", "named"), [([], "no adapter"), (["--lora", 2, "--dora"], "DoRA")])
def test_what_an_adapters_file_cannot_hold_is_refused(shoal, exported, tmp_path, flags, named):
    run = shoal_train(shoal, exported("llama")[1], ROWS, tmp_path / "run", "--steps", 1, *flags)
    assert named in shoal.refuses("export", run, "--format", "gguf-lora", "--out", tmp_path / "adapter.gguf")
