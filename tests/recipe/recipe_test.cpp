#include "shoal/recipe/recipe.h"

#include "shoal/parallel/partition_spec.h"
#include "shoal/recipe/settings.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal {
namespace {

class RecipeTest : public testing::Test {
 protected:
  Recipe from_toml(std::string_view text, RecipeSources sources = {}) const {
    sources.file = dir_.write("r.toml", text);
    return load_recipe(sources);
  }

  static Recipe from_flags(Pairs flags) { return load_recipe({.flags = std::move(flags)}); }

  test::TempDir dir_;
};

constexpr std::string_view kRecipeWithRules = R"(
seed = 1
batch_size = 1
lr = 1
clip = 1
[[hardware_rules]]
match = "cpu-[0-9]"
batch_size = 2
lr = 2
clip = 2
[[hardware_rules]]
match = "cpu|cpu-.*"
batch_size = 9
)";

TEST_F(RecipeTest, FlagsBeatSetWhichBeatsTheRuleWhichBeatsTheFile) {
  const Recipe recipe = from_toml(
      kRecipeWithRules, {.hardware = "cpu-2", .sets = {"lr=3", "clip=3"}, .flags = {{"clip", "4"}}});
  EXPECT_EQ(recipe.seed, 1);
  EXPECT_EQ(recipe.batch_size, 2);
  EXPECT_EQ(recipe.lr, 3);
  EXPECT_EQ(recipe.clip, 4);
}

TEST_F(RecipeTest, AHardwareRuleMustMatchTheWholeName) {
  EXPECT_EQ(from_toml(kRecipeWithRules).batch_size, 1);
  EXPECT_EQ(from_toml(kRecipeWithRules, {.hardware = "cpu-22"}).batch_size, 9);
  EXPECT_INPUT_ERROR(from_toml(kRecipeWithRules, {.hardware = "my-cpu"}), "no hardware rule matches");
  EXPECT_INPUT_ERROR(load_recipe({.hardware = "cpu"}), "needs a --recipe");
}

TEST_F(RecipeTest, FaultsInUnusedRulesAreFound) {
  EXPECT_INPUT_ERROR(from_toml("[[hardware_rules]]\nmatch = '('"), "line 2: bad regular expression");
  EXPECT_INPUT_ERROR(from_toml("[[hardware_rules]]\nmatch = 'a'\nlr = -1"), "line 3: lr must be at least 0");
  EXPECT_INPUT_ERROR(from_toml("[[hardware_rules]]\nlr = 1"), "needs match");
}

TEST_F(RecipeTest, ExtendingMergesTheConfigAndKeepsEachFilesFolder) {
  dir_.write("base/b.toml", "data = 'rows.jsonl'\nlr = 1\n[config]\na = 1\nrope = { x = 1, y = 2 }");
  const Recipe recipe = from_toml("extends = 'base/b.toml'\nlr = 2\nout = 'run'\n[config]\nrope.y = 3",
                                  {.sets = {"config.b=null", "config.rope.z=yarn"}});
  const Path root = std::filesystem::canonical(dir_.path());
  EXPECT_EQ(recipe.data, std::vector<std::string>{root / "base/rows.jsonl"});
  EXPECT_EQ(recipe.out, root / "run");
  EXPECT_EQ(recipe.lr, 2);
  EXPECT_EQ(recipe.config, R"({"a":1,"b":null,"rope":{"x":1,"y":3,"z":"yarn"}})");
}

TEST_F(RecipeTest, ACycleIsRefused) {
  dir_.write("other.toml", "extends = './r.toml'");
  EXPECT_INPUT_ERROR(from_toml("extends = 'other.toml'"), "cycle");
  EXPECT_INPUT_ERROR(from_toml("extends = 'absent.toml'"), "r.toml, line 1: cannot extend");
}

TEST_F(RecipeTest, AModelIsAPathOnlyIfItLooksOrIsOne) {
  dir_.write("runs/a/recipe.toml", "");
  EXPECT_EQ(from_toml("model = 'org/name@v1'").model, "org/name@v1");
  EXPECT_EQ(from_toml("model = 'runs/a@best'").model,
            std::filesystem::canonical(dir_.path()) / "runs/a@best");
}

TEST_F(RecipeTest, AChatTemplateIsAPathOnlyIfItIsAFile) {
  dir_.write("chatml/recipe.toml", "");
  dir_.write("mine.txt", "");
  for (const std::string name : {"chatml", "chatml-tools", "org/name"})
    EXPECT_EQ(from_toml("chat_template = '" + name + "'").chat_template, name);
  for (const std::string name : {"mine.txt", "missing/mine.jinja"}) {
    EXPECT_EQ(from_toml("chat_template = '" + name + "'").chat_template,
              std::filesystem::canonical(dir_.path()) / name);
  }
}

TEST_F(RecipeTest, MistakesNameTheLineAndSuggest) {
  EXPECT_INPUT_ERROR(from_toml("\nbatchsize = 4"),
                     "line 2: unknown key 'batchsize'; did you mean 'batch_size'?");
  EXPECT_INPUT_ERROR(from_toml("learning_rate = 4"), "did you mean 'lr'?");
  EXPECT_INPUT_ERROR(from_toml("steps = '4'"), "line 1: steps must be a whole number");
  EXPECT_INPUT_ERROR(from_toml("steps = 1.5"), "whole number, not 1.5");
  EXPECT_INPUT_ERROR(from_toml("lr = nan"), "must be finite");
  EXPECT_INPUT_ERROR(from_toml("schedule = 'cosin'"), "did you mean 'cosine'?");
  EXPECT_INPUT_ERROR(from_toml("seq_len = 4\nseq-len = 8"), "set twice");
  EXPECT_INPUT_ERROR(from_toml("[config]\nlr = 1"), "line 2: lr is a recipe key");
  EXPECT_INPUT_ERROR(from_toml("lr = "), "line 1: not valid TOML");
  EXPECT_INPUT_ERROR(from_toml("format_version = 2"), "format_version 1");
  EXPECT_INPUT_ERROR(from_flags({{"device", "cudo"}}), "did you mean 'cuda'?");
  EXPECT_INPUT_ERROR(from_flags({{"seed", "99999999999999999999"}}), "below 2^63");
  EXPECT_INPUT_ERROR(from_flags({{"lr", "inf"}}), "must be a number");
  EXPECT_INPUT_ERROR(from_flags({{"columns", "a"}}), "OURS=THEIRS");
  EXPECT_INPUT_ERROR(from_flags({{"data", "a"}, {"data_weights", "1,2"}}), "2 weights for 1");
}

TEST_F(RecipeTest, FilesSavedOnWindowsAreReadOrNamed) {
  EXPECT_EQ(from_toml("\xef\xbb\xbfseq-len = 4\r\nlr = 1\r\n").seq_len, 4);
  std::string utf16 = "\xff\xfe";
  for (const char letter : std::string_view("system = 'caf\xe9'\r\n")) utf16 += {letter, '\0'};
  EXPECT_EQ(from_toml(utf16).system, "café");
  EXPECT_INPUT_ERROR(from_toml("\nsystem = 'caf\xe9'"), "UTF-8");
}

TEST_F(RecipeTest, ListsAreWrittenInSeveralWays) {
  const Pairs columns = {{"completion", "a"}, {"prompt", "q"}};
  EXPECT_EQ(from_toml("columns = { prompt = 'q', completion = 'a' }").columns, columns);
  EXPECT_EQ(from_toml("columns = 'completion=a, prompt=q'").columns, columns);
  EXPECT_EQ(from_flags({{"columns", "completion=a"}, {"columns", "prompt=q"}}).columns, columns);
  EXPECT_EQ(load_recipe({.sets = {"columns=['completion=a', 'prompt=q']"}}).columns, columns);
  EXPECT_EQ(from_toml("data = 'a'", {.flags = {{"data", "b,c"}}}).data, std::vector<std::string>{"b,c"});
}

TEST_F(RecipeTest, MeshesSizesAndSpecsMayBeTomlsOwnValues) {
  const Recipe recipe = from_toml(
      "mesh = { data = 2, fsdp = -1 }\nmemory = 4_000_000\nshard.q_proj = ['none', ['data', 'fsdp']]");
  EXPECT_EQ(recipe.mesh, "data=2,fsdp=-1");
  EXPECT_EQ(recipe.memory, "4000000");
  EXPECT_EQ(PartitionSpec::parse(recipe.shard.at(0).second).to_string(), "(none, (data, fsdp))");
  EXPECT_TRUE(from_toml(to_toml(recipe)) == recipe);
}

TEST_F(RecipeTest, BadMeshesSizesAndSpecsNameTheLineEvenInAnUnusedRule) {
  const std::string rule = "[[hardware_rules]]\nmatch = 'a'\n";
  EXPECT_INPUT_ERROR(from_toml(rule + "mesh = 'data=x'"), "line 3: mesh data=x: data needs a size");
  EXPECT_INPUT_ERROR(from_toml(rule + "memory = 'lots'"), "line 3: memory must be a size");
  EXPECT_INPUT_ERROR(from_toml(rule + "shard.q_proj = '(fsdb)'"), "line 3: shard for q_proj: 'fsdb'");
  EXPECT_INPUT_ERROR(from_toml("shard.layers.0 = '(fsdp)'"), "put a pattern that has dots in quotes");
  EXPECT_INPUT_ERROR(from_toml("offload = true"), "(all|off|PATTERN,...), not true");
  EXPECT_INPUT_ERROR(from_flags({{"mesh", "tp=2"}}), "did you mean 'model'?");
  EXPECT_INPUT_ERROR(from_flags({{"device", "gpu"}}), "did you mean 'cuda'?");
}

TEST_F(RecipeTest, AStrongerLayerWithdrawsARivalOrAValue) {
  EXPECT_FALSE(from_toml("steps = 9", {.flags = {{"epochs", "2"}}}).steps);
  EXPECT_EQ(from_toml("valid_fraction = 0.1", {.flags = {{"valid_data", "v"}}}).valid_fraction, 0);
  EXPECT_FALSE(from_toml("lr = 9", {.sets = {"lr="}}).lr);
}

TEST_F(RecipeTest, SavedTextLoadsAsTheSameRecipe) {
  Recipe recipe = from_toml(R"(
    model = "org/name"
    data = ["a*.txt", "-"]
    data_weights = [0.1, 3]
    template_arg = ["x=a,b=c"]
    shuffle = false
    steps = 7
    epochs = 2
    lr = 0.30000000000000004
    seed = 9223372036854775807
    config = { "a b" = [1, 2.0, { c = "d" }], e = {} })");
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  for (const std::string& text : {every_byte, every_byte.substr(0, 128), std::string(),
                                  std::string("'''\"\"\"\\\n[config]\né\u2028\u0085\ufeff\u3000😀")}) {
    recipe.system = text;
    EXPECT_TRUE(from_toml(to_toml(recipe)) == recipe) << to_toml(recipe);
  }
  for (const char* config : {R"({"a":null})", R"({"lr":1})", R"({"a":18446744073709551615})"}) {
    recipe.config = config;
    EXPECT_EQ(from_toml(to_toml(recipe)).config, config);
  }
}

TEST_F(RecipeTest, SavedPathsAreAbsolute) {
  const Recipe loaded = from_toml(to_toml(from_flags({{"data", "rows.jsonl"}, {"out", "./run/"}})));
  EXPECT_EQ(loaded.data.front(), std::filesystem::current_path() / "rows.jsonl");
  EXPECT_EQ(loaded.out, std::filesystem::current_path() / "run");
}

TEST_F(RecipeTest, AResumeKeepsTheAutomaticChoices) {
  const Recipe saved = from_toml(
      "model = 'org/name@abc'\ndata = 'old'\nsteps = 100\nwarmup = 3\ndecay_steps = 100\nlr = 2e-5\n"
      "micro_batch = 2\nthreads = 64\nprecision = 'bf16'");
  const Recipe resumed = resume_recipe(
      saved, from_flags({{"model", "org/name"}, {"data", "moved"}, {"steps", "200"}, {"save_every", "5"}}));
  Recipe expected = saved;
  expected.data = {"moved"};
  expected.steps = 200;
  expected.save_every = 5;
  expected.threads.reset();
  EXPECT_EQ(to_toml(resumed), to_toml(expected));
  EXPECT_EQ(resume_recipe(saved, from_flags({{"decay_steps", "150"}})).decay_steps, 150);
}

TEST_F(RecipeTest, AResumeRefusesOtherChangesByName) {
  const Recipe saved = from_flags({{"steps", "100"}, {"lr", "0.5"}});
  EXPECT_INPUT_ERROR(resume_recipe(saved, from_flags({{"lr", "0.25"}})), "lr (--lr) was 0.5 and is now 0.25");
  EXPECT_INPUT_ERROR(resume_recipe(saved, from_flags({{"steps", "50"}})), "was 100 and is now 50");
  EXPECT_INPUT_ERROR(resume_recipe(saved, from_flags({{"system", "Hi"}})), "was not set and is now \"Hi\"");
  EXPECT_INPUT_ERROR(resume_recipe(saved, from_flags({{"shuffle", "false"}})), "shuffle");
}

TEST_F(RecipeTest, AResumeMayAddAnEncodingButNotChangeIt) {
  const Recipe latin = from_flags({{"encoding", "latin2"}});
  EXPECT_EQ(resume_recipe({}, latin).encoding, "latin2");
  EXPECT_EQ(resume_recipe(latin, {}).encoding, "latin2");
  for (const char* other : {"cp1252", "windows-1252"})
    EXPECT_INPUT_ERROR(resume_recipe(latin, from_flags({{"encoding", other}})), "--encoding");
}

TEST_F(RecipeTest, MoreEpochsLeaveTheStepsToBeCounted) {
  const Recipe saved = from_flags({{"steps", "100"}, {"epochs", "1"}});
  EXPECT_EQ(resume_recipe(saved, from_flags({{"epochs", "1"}})).steps, 100);
  EXPECT_FALSE(resume_recipe(saved, from_flags({{"epochs", "2"}})).steps);
}

TEST(Settings, EachHasItsOwnKeyAndMember) {
  for (const Setting* setting : all_settings()) {
    EXPECT_EQ(find_setting(setting->key), setting);
    for (const Setting* other : all_settings()) {
      EXPECT_EQ(setting->member == other->member, setting == other) << setting->key;
    }
  }
}

TEST(ShippedRecipes, AllLoad) {
  const Path folder = test::source_folder() / "recipes";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Recipe recipe = load_recipe({.file = entry.path()});
    EXPECT_TRUE(recipe.from_scratch || !recipe.model.empty()) << entry.path();
  }
  EXPECT_EQ(load_recipe({.file = folder / "moe-tiny.toml", .hardware = "cpu-2"}).micro_batch, 1);
}

}  // namespace
}  // namespace shoal
