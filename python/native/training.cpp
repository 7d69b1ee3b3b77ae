// TrainingRun and its hooks.
#include "bindings.h"

namespace shoal::python {
namespace {

// A tap's place, its kind and its shape.
using Outline = std::tuple<size_t, std::string, Shape>;
using Compute = std::function<std::pair<double, std::vector<std::optional<ForeignArray>>>(
    const std::vector<Outline>&, std::vector<TensorView>)>;
using Lower = std::function<std::string(const std::vector<Outline>&)>;

std::vector<Outline> python_outlines(const std::vector<TapOutline>& taps) {
  std::vector<Outline> outlines;
  outlines.reserve(taps.size());
  for (const TapOutline& tap : taps) outlines.emplace_back(tap.tap, tap.kind, tap.shape);
  return outlines;
}

void add_loss(TrainingHooks& hooks, const std::string& name, const std::vector<std::string>& taps,
              double weight, const Compute& compute, const Lower& lower) {
  AuxiliaryLoss& loss = hooks.losses.emplace_back(AuxiliaryLoss{name, taps, weight});
  loss.compute = [compute](const std::vector<TapOutline>& outlines, const Activations& activations) {
    std::vector<TensorView> views;
    for (const HostTensor& activation : activations) views.push_back({activation});
    const auto [value, gradients] = compute(python_outlines(outlines), std::move(views));
    LossValue result{value};
    for (const std::optional<ForeignArray>& gradient : gradients)
      result.gradients.push_back(gradient ? borrowed(*gradient) : HostTensor{});
    return result;
  };
  if (lower)
    loss.lower = [lower](const std::vector<TapOutline>& outlines) {
      return lower(python_outlines(outlines));
    };
}

class PythonRun {
 public:
  PythonRun(const Recipe& recipe, TrainingHooks hooks) {
    hooks.reporter = &reporter_;
    run_ = std::make_unique<TrainingRun>(recipe, std::move(hooks));
  }
  // The run's threads may need the GIL in order to end.
  ~PythonRun() {
    const nb::gil_scoped_release release;
    run_.reset();
  }
  PythonRun(const PythonRun&) = delete;
  PythonRun& operator=(const PythonRun&) = delete;

  TrainingRun* operator->() const { return run_.get(); }

  // Writing to one of several copies would part them.
  TensorView view_of(HostTensor values) const {
    return {std::move(values), run_->ranks() == 1 && run_->recipe().device == "cpu"};
  }

 private:
  LogReporter reporter_;
  std::unique_ptr<TrainingRun> run_;
};

void bind_hooks(nb::module_& module) {
  nb::class_<StepRecord>(module, "Metrics", "The figures of one step, reduced over all ranks.")
      .def_ro("step", &StepRecord::step)
      .def_ro("loss", &StepRecord::loss)
      .def_ro("aux_loss", &StepRecord::aux_loss)
      .def_ro("losses", &StepRecord::losses)
      .def_ro("lr", &StepRecord::lr)
      .def_ro("grad_norm", &StepRecord::grad_norm)
      .def_ro("tokens", &StepRecord::tokens)
      .def_ro("targets", &StepRecord::targets)
      .def_ro("computed_tokens", &StepRecord::computed_tokens)
      .def_ro("figures", &StepRecord::figures)
      .def_ro("seconds", &StepRecord::seconds)
      .def_ro("skipped", &StepRecord::skipped)
      .def_ro("expert_load", &StepRecord::expert_load)
      .def(
          "json", [](const StepRecord& record) { return metrics_line(record); },
          "The step's line of metrics.jsonl.")
      .def("__repr__", [](const StepRecord& record) {
        return fmt::format("Metrics(step={}, loss={:.4f}, ...)", record.step, record.loss);
      });
  nb::class_<TrainingHooks>(module, "Hooks")
      .def(nb::init<>())
      .def("add_loss", &add_loss, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("should_stop",
           [](TrainingHooks& hooks, const std::function<bool()>& ask) { hooks.should_stop = ask; })
      .def("on_gradients",
           [](TrainingHooks& hooks, const std::function<void()>& tell) {
             hooks.on_gradients = [tell](TrainingRun&) { tell(); };
           })
      .def("on_step",
           [](TrainingHooks& hooks, const std::function<void(StepRecord)>& tell) {
             hooks.on_step = [tell](TrainingRun&, const StepRecord& record) { tell(record); };
           })
      .def("on_validation", [](TrainingHooks& hooks, const std::function<void(double)>& tell) {
        hooks.on_validation = [tell](TrainingRun&, double loss) { tell(loss); };
      });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_hooks(module);
  using Rank = std::optional<int>;
  nb::class_<PythonRun>(module, "Run")
      .def(nb::init<const Recipe&, TrainingHooks>(), WithoutGil())
      .def(
          "step", [](const PythonRun& run) { return run->step(); }, WithoutGil())
      .def(
          "backward", [](const PythonRun& run) { return run->backward(); }, WithoutGil())
      .def(
          "close", [](const PythonRun& run) { run->close(); }, WithoutGil())
      .def("stop_early", [](const PythonRun& run) { run->stop_early(); })
      .def("recipe", [](const PythonRun& run) { return run->recipe(); })
      .def_prop_ro("steps_done", [](const PythonRun& run) { return run->steps_done(); })
      .def_prop_ro("validation",
                   [](const PythonRun& run) {
                     return run->last_validation() ? metrics_line(*run->last_validation()) : "";
                   })
      .def_prop_ro("has_ended", [](const PythonRun& run) { return run->has_ended(); })
      .def_prop_ro("is_finished", [](const PythonRun& run) { return run->is_finished(); })
      .def_prop_ro("ranks", [](const PythonRun& run) { return run->ranks(); })
      .def("names", [](const PythonRun& run, Rank rank) { return run->parameter_names(rank); })
      .def("parameter", [](const PythonRun& run, const std::string& name,
                           Rank rank) { return run.view_of(run->parameter(name, rank)); })
      .def("gradient", [](const PythonRun& run, const std::string& name,
                          Rank rank) { return run.view_of(run->gradient(name, rank)); })
      .def("set_parameter", [](const PythonRun& run, const std::string& name,
                               const ForeignArray& array) { run->set_parameter(name, borrowed(array)); })
      .def("set_gradient", [](const PythonRun& run, const std::string& name, const ForeignArray& array) {
        run->set_gradient(name, borrowed(array));
      });
}

}  // namespace shoal::python
