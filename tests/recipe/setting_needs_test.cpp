#include "shoal/recipe/setting_needs.h"

#include <fmt/format.h>

#include <sstream>

#include "shoal/base/json.h"
#include "shoal/recipe/config_keys.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal {
namespace {

struct Transcript : Reporter {
  void info(std::string_view message) override { warn(message); }
  void warn(std::string_view message) override { text += std::string(message) + "\n"; }

  std::string text;
};

class SettingNeeds : public testing::Test {
 protected:
  // `sets` are KEY=VALUE, with spaces between them.
  Recipe load(const std::string& command, const std::string& sets, std::string_view toml = "") {
    RecipeSources sources{.command = command, .reporter = &said_};
    std::istringstream words(sets);
    for (std::string word; words >> word;) sources.sets.push_back(word);
    if (!toml.empty()) sources.file = dir_.write("r.toml", toml);
    said_.text.clear();
    return load_recipe(sources);
  }

  test::TempDir dir_;
  Transcript said_;
};

TEST_F(SettingNeeds, AConflictIsRefusedWhereverItWasGiven) {
  struct Case {
    std::string command, key, value, against, beside;
  };
  const std::vector<Case> cases = {
      {"train", "init_from", "'m'", "lora=4", ""},
      {"train", "optimizer", "'lean'", "lora=4", ""},
      {"train", "quantize", "'int4'", "", "lora=4"},
      {"train", "stage_layers", "[1, 2]", "mesh=auto", "mesh=pipeline=2"},
      {"train", "sync_every", "4", "", "cluster=true"},
      {"train", "sync_every", "4", "mesh=data=1,fsdp=2", "mesh=data=12"},
      {"train", "sync_every", "4", "mesh=data=2,fsdp=2", "mesh=data=2,fsdp=1"},
      {"serve", "kv_shard", "'batch'", "mesh=model=2 device=xla-cpu", "mesh=model=2"},
      {"train", "mesh", "'fsdp=2'", "cluster=true", ""},
      {"train", "layer_split", "'memory'", "cluster=true mesh=data=2", "cluster=true mesh=pipeline=2"},
      {"serve", "prefill_nodes", "['a']", "cluster=true layer_split=memory", "cluster=true"},
  };
  for (const auto& [command, key, value, against, beside] : cases) {
    SCOPED_TRACE(key);
    const std::string toml = fmt::format("{} = {}", key, value);
    EXPECT_INPUT_ERROR(load(command, against, toml), flag_name(key) + ") cannot be used");
    load(command, beside, toml);
    EXPECT_EQ(said_.text, "");
  }
}

TEST_F(SettingNeeds, ATypedValueIsRefusedUntilItHasWhatItNeeds) {
  struct Case {
    std::string command, set, lacking, having;
  };
  const std::vector<Case> cases = {
      {"train", "peers=a:1", "", "cluster=true"},
      {"eval", "peers_file=p", "", "cluster=true"},
      {"serve", "key_file=k", "", "cluster=true"},
      {"run", "node_id=n", "", "cluster=true"},
      {"train", "node_timeout=8", "", "cluster=true"},
      {"train", "peer_wait=3", "", "cluster=true"},
      {"train", "cache_size=1GB", "", "cluster=true"},
      {"train", "layer_split=memory", "", "cluster=true"},
      {"serve", "prefill_nodes=a", "", "cluster=true"},
      {"train", "lora_alpha=8", "", "lora=4"},
      {"train", "dora=true", "", "lora=4"},
      {"train", "exact_gradients=true", "", "lora=4"},
      {"train", "exact_gradients=true", "lora=4 quantize=int8 device=xla-cpu", "lora=4 quantize=int8"},
      {"train", "offload_dir=d", "device=xla-cpu", ""},
      {"train", "offload_dir=d", "offload=off", "offload=all"},
      {"serve", "mesh=auto", "", "cluster=true"},
      {"train", "micro_batch=9", "", "batch_size=9"},
      {"train", "min_lr_ratio=0.1", "schedule=constant", ""},
      {"train", "download=shards", "data=a.jsonl", "data=hf://datasets/a/b"},
      {"train", "shuffle_buffer=5", "shuffle=false", ""},
      {"data", "max_padding_fraction=0.5", "data=a.jsonl", "data=a.txt"},
      {"train", "max_padding_fraction=0.5", "data=a.txt pack=off", "data=a.jsonl pack=masked"},
      {"train", "pipeline_schedule=gpipe", "mesh=data=2", "mesh=pipeline=2"},
      {"train", "init_rename=a=b", "", "init_from=m"},
      {"eval", "shard=a=(none)", "", "mesh=fsdp=2"},
      {"serve", "kv_shard=batch", "", "mesh=model=2"},
      {"run", "system=Hi", "raw=true", ""},
      {"generate", "retries=2", "", "endpoint=u"},
      {"generate", "mesh=model=2", "endpoint=u", ""},
      {"export", "gguf_type=q8_0", "format=hf", "format=ollama"},
      {"export", "precision=f32", "format=gguf", "format=hf"},
  };
  for (const auto& [command, set, lacking, having] : cases) {
    SCOPED_TRACE(set);
    const std::string key = set.substr(0, set.find('='));
    EXPECT_INPUT_ERROR(load(command, fmt::format("{} {}", lacking, set)), flag_name(key) + ") has no effect");
    load(command, fmt::format("{} {}", having, set));
    EXPECT_EQ(said_.text, "");
  }
  EXPECT_INPUT_ERROR(load_recipe({.flags = {{"steps", "2"}, {"epochs", "2"}}, .command = "train"}),
                     "--epochs");
}

TEST_F(SettingNeeds, AKeyOfAnotherCommandIsRefusedEvenAtItsDefault) {
  EXPECT_INPUT_ERROR(load("eval", "lr=1"), "lr (--lr) has no effect on 'shoal eval'");
  EXPECT_INPUT_ERROR(load("train", "port=8000"), "--port");
  EXPECT_INPUT_ERROR(load("tokenize", "device=cuda"), "--device");
  load("train", "sync_every=0 exact_gradients=false port=");
  load("node", "peers=a:1 key_file=k");
  EXPECT_EQ(said_.text, "");
}

TEST_F(SettingNeeds, TheLaunchersTimeoutsNeedOne) {
  EXPECT_INPUT_ERROR(load("train", "rank_timeout=5"), "without a launcher");
  EXPECT_EQ(load_recipe({.sets = {"rank_timeout=5", "sync_every=2"}, .command = "train", .is_launched = true})
                .rank_timeout,
            5);
}

TEST_F(SettingNeeds, ARecipesKeyIsOnlyNamedAndItsDefaultNotAtAll) {
  load("train", "", "peers = 'a:1'\nnode_id = 'k'\nnode_timeout = 8\nport = 8000\ntop_k = 3");
  EXPECT_EQ(said_.text,
            "top_k has no effect on 'shoal train'\npeers, node_id have no effect without --cluster\n");
  load("train", "lora=0", "lora = 4\nlora_alpha = 2");
  EXPECT_EQ(said_.text, "lora_alpha has no effect without --lora RANK\n");
}

TEST_F(SettingNeeds, OnlyANodeKeepsARecipesClusterKey) {
  EXPECT_EQ(load("node", "", "join = 'secret'").join, "secret");
  EXPECT_EQ(settings_json(load("train", "", "join = 'secret'")).find("secret"), std::string::npos);
}

TEST_F(SettingNeeds, WhatARunChoseIsNotNamed) {
  const std::string toml = "schedule = 'constant'\ndecay_steps = 9\neval_every = 50\n";
  check_settings_used(load("train", "", toml), TrainingFacts{}, said_);
  EXPECT_EQ(said_.text,
            "decay_steps has no effect with --schedule constant\n"
            "eval_every has no effect in training without --valid-data or --valid-fraction\n");
  check_settings_used(load("train", "", to_toml(load("", "", toml))), TrainingFacts{}, said_);
  EXPECT_EQ(said_.text, "");
}

TEST_F(SettingNeeds, ARunWithOuterStepsResumesAloneOnAnyDevice) {
  const std::string out = "out=" + dir_.write("run/recipe.toml", "sync_every = 4").parent_path().string();
  EXPECT_EQ(load("train", out + " sync_every=4 device=xla-cpu mesh=fsdp=2").sync_every, 4);
}

TEST_F(SettingNeeds, TheCommandThatBeganARunResumesIt) {
  const std::string out = "out=" + dir_.write("run/recipe.toml", "lora_alpha = 4").parent_path().string();
  EXPECT_EQ(load("train", out + " lora_alpha=4").lora_alpha, 4);
  EXPECT_INPUT_ERROR(load("train", out + " lora_alpha=5"), "--lora-alpha");
}

TEST_F(SettingNeeds, EvalHoldsATypedBatchAtOnce) {
  EXPECT_EQ(load("eval", "batch_size=3", "micro_batch = 1").micro_batch, 3);
  EXPECT_FALSE(load("eval", "", "batch_size = 64").micro_batch);
  EXPECT_INPUT_ERROR(load("eval", "batch_size=3 micro_batch=2"), "--batch-size");
}

TEST_F(SettingNeeds, RulesThatAreNotAppliedAreNamedWithTheirKeys) {
  const std::string toml = "[[hardware_rules]]\nmatch = 'laptop'\nmicro_batch = 1\n\nlr = 1e-3\nsteps = 3\n";
  EXPECT_FALSE(load("train", "", toml).lr);
  EXPECT_TRUE(
      said_.text.ends_with("line 2: the hardware rule 'laptop' is not applied without --hardware; it sets "
                           "lr, micro_batch, steps\n"))
      << said_.text;
  EXPECT_EQ(load("train", "", "hardware = 'laptop'\n" + toml).steps, 3);
  EXPECT_EQ(said_.text, "");
}

TEST_F(SettingNeeds, AKeyAddedToTheEndOfAShippedRecipeCountsOrIsRefused) {
  const Path shipped = test::source_folder() / "recipes";
  std::filesystem::copy(shipped, dir_.path());
  for (const std::string& name : list_folder(shipped)) {
    const std::string toml = read_file(shipped / name) + "clip = 7\n";
    if (toml.find("\n[config]") == std::string::npos) {
      EXPECT_EQ(load("train", "", toml).clip, 7) << name;
    } else {
      EXPECT_INPUT_ERROR(load("train", "", toml), "move it above [config]");
    }
  }
}

TEST_F(SettingNeeds, AConfigKeyMustBeReadOrPresent) {
  const Path file = dir_.write("config.json", R"({"model_type": "llama", "hidden_size": 8, "own": 1,
      "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8, "attention_dropout": 0})");
  const auto check = [&](const std::string& sets, std::string_view toml = "") {
    check_config_keys(load("train", sets, toml), file, said_);
    return said_.text;
  };
  EXPECT_INPUT_ERROR(check("config.num_layers=6"), "config.num_layers has no effect");
  EXPECT_INPUT_ERROR(check("config.num_experts=6"), "config.num_experts has no effect");
  EXPECT_INPUT_ERROR(check("config.rope_parameters.rope_thetaa=6"),
                     "did you mean 'rope_parameters.rope_theta'");
  EXPECT_INPUT_ERROR(check("config.attention_dropout=0.1"), "--dropout");
  EXPECT_EQ(check("config.head_dim=6 config.own=2 config.pad_token_id=0 config.rope_parameters.rope_theta=5"),
            "");
  EXPECT_TRUE(check("", "[config]\nnum_layers = 6").starts_with("config.num_layers has no effect"));
  for (const char* name : {"moe-tiny.toml", "dense-small.toml"}) {
    said_.text.clear();
    check_config_keys(load_recipe({test::source_folder() / "recipes" / name}), {}, said_);
    EXPECT_EQ(said_.text, "");
  }
}

}  // namespace
}  // namespace shoal
