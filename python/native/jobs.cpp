// Recipes, their providers of rows, and the jobs other than training.
#include "bindings.h"
#include "shoal/recipe/setting_needs.h"

namespace shoal::python {
namespace {

class PythonRows final : public RowProvider {
 public:
  using Start = std::function<void(int64_t, const std::string&)>;
  using Read = std::function<std::pair<std::vector<std::string>, std::string>()>;

  PythonRows(Extent extent, Start start, Read read)
      : extent_(extent), start_(std::move(start)), read_(std::move(read)) {}

  Extent extent() const override { return extent_; }
  void start(int64_t epoch, const std::string& state) override { start_(epoch, state); }
  RowChunk read() override {
    auto [rows, state] = read_();
    return {std::move(rows), std::move(state)};
  }

 private:
  Extent extent_;
  Start start_;
  Read read_;
};

class PythonReward final : public RewardFunction {
 public:
  using Call = std::function<std::vector<double>(const std::vector<std::string>&)>;

  explicit PythonReward(Call call) : call_(std::move(call)) {}
  std::vector<double> rewards(const std::vector<std::string>& answers) override { return call_(answers); }

 private:
  Call call_;
};

struct LoadedGenerator {
  explicit LoadedGenerator(const Recipe& recipe)
      : generator(recipe_for_job(recipe, {"run"}, &reporter), reporter) {}

  LogReporter reporter;
  Generator generator;
};

std::shared_ptr<RowProvider>& rows_for(Recipe& recipe, std::string_view key) {
  return key == "data" ? recipe.data_rows : recipe.valid_rows;
}

void bind_recipe(nb::module_& module) {
  nb::enum_<RowProvider::Extent>(module, "Extent")
      .value("once", RowProvider::Extent::once)
      .value("unknown", RowProvider::Extent::unknown)
      .value("finite", RowProvider::Extent::finite);
  nb::class_<Recipe>(module, "Recipe")
      .def(nb::init<>())
      .def(nb::init<const Recipe&>())
      .def_static("load",
                  [](const std::string& file, const std::string& hardware) {
                    LogReporter reporter;
                    return load_recipe({.file = file, .hardware = hardware, .reporter = &reporter});
                  })
      .def("mark_typed", &mark_typed)
      .def("mark_chosen", &mark_chosen)
      .def("apply", &apply_settings)
      .def("json", &settings_json)
      .def("set_reward",
           [](Recipe& recipe, const std::string& name, PythonReward::Call call) {
             recipe.reward_functions[name] = std::make_shared<PythonReward>(std::move(call));
           })
      .def("set_rows", [](Recipe& recipe, std::string_view key, RowProvider::Extent extent,
                          PythonRows::Start start, PythonRows::Read read) {
        rows_for(recipe, key) = std::make_shared<PythonRows>(extent, std::move(start), std::move(read));
      });
}

void bind_generator(nb::module_& module) {
  nb::class_<Answer>(module, "Answer", "What a model generated.")
      .def_ro("text", &Answer::text)
      .def_ro("token_ids", &Answer::token_ids)
      .def_ro("finish_reason", &Answer::finish_reason)
      .def_ro("prompt_tokens", &Answer::prompt_tokens)
      .def("__str__", [](const Answer& answer) { return answer.text; })
      .def("__repr__", [](const Answer& answer) {
        return nb::str("Answer(text={!r}, finish_reason={!r})").format(answer.text, answer.finish_reason);
      });
  nb::class_<LoadedGenerator>(module, "Generator")
      .def(nb::init<const Recipe&>(), WithoutGil())
      .def_prop_ro("has_chat_template",
                   [](const LoadedGenerator& self) { return self.generator.has_chat_template(); })
      .def("set_sampling",
           [](LoadedGenerator& self, const Recipe& recipe) { self.generator.set_sampling(recipe); })
      .def(
          "complete",
          [](LoadedGenerator& self, std::string_view text, const Generator::OnText& on_text) {
            return self.generator.complete(text, on_text);
          },
          WithoutGil())
      .def(
          "reply",
          [](LoadedGenerator& self, const Pairs& turns, const Generator::OnText& on_text) {
            std::vector<ChatMessage> conversation;
            for (const auto& [role, content] : turns) conversation.push_back({role, content});
            return self.generator.reply(conversation, on_text);
          },
          WithoutGil());
}

}  // namespace

void bind_jobs(nb::module_& module) {
  bind_recipe(module);
  bind_generator(module);
  module.def(
      "evaluate",
      [](const Recipe& recipe) {
        LogReporter reporter;
        const auto [loss, perplexity, bits, accuracy, targets, examples, figures] =
            evaluate_model(recipe, &reporter);
        return std::tuple(loss, perplexity, bits, accuracy, targets, examples, figures);
      },
      WithoutGil());
  module.def(
      "export",
      [](const Recipe& recipe, const std::string& out) {
        LogReporter reporter;
        export_model(recipe, out, &reporter);
      },
      WithoutGil());
  module.def(
      "plan",
      [](const Recipe& recipe, bool serves, const std::string& topology) {
        LogReporter reporter;
        return plan_job(serves ? PlannedJob::serve : PlannedJob::train, recipe, topology, &reporter);
      },
      WithoutGil());
}

}  // namespace shoal::python
