#include "shoal/infer/scheduler.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal {
namespace {

SchedulerOptions checked_options(const SchedulerOptions& options) {
  if (options.page_size < 1 || options.step_tokens < 1 || options.max_running < 1) {
    fail_input("the page size, the tokens in a step and the requests in a step must each be at least 1");
  }
  return options;
}

int64_t cache_pages(const ModelConfig& config, const SchedulerOptions& options) {
  return cache_layout(config, options)
      .pages_for(std::max(options.cache_tokens, longest_context(config, options)));
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const Model& model, std::optional<Tokenizer> tokenizer,
                     const SchedulerOptions& options)
    : options_(checked_options(options)),
      limits_{longest_context(model.config(), options), model.config().vocabulary,
              static_cast<int64_t>(model.parameters().adapter_count), std::move(tokenizer)},
      decoder_(backend, model, options.precision, cache_layout(model.config(), options),
               cache_pages(model.config(), options)),
      pool_(decoder_.cache().pages(), options.page_size, options.idle_tokens / options.page_size) {}

void Scheduler::add(RequestId id, Request request) {
  limits_.check(request);
  waiting_.push_back({id, Generation(std::move(request), limits_)});
}

void Scheduler::prefill(RequestId id, Request request) {
  request.max_tokens = 0;
  add(id, std::move(request));
  waiting_.back().gives_state = true;
}

void Scheduler::insert(RequestId id, Request request, KvState state) {
  const KvCache& cache = decoder_.cache();
  if (state.tokens != request.prompt || state.adapter != request.adapter) {
    fail_input("the KV state is of another prompt or adapter");
  }
  if (!cache.fits(state.pages, cache.layout().pages_for(std::ssize(state.tokens)))) {
    fail_input("the KV state is of another model, cache type or page size");
  }
  add(id, std::move(request));
  waiting_.back().given_state = std::move(state);
}

std::optional<Update> Scheduler::cancel(RequestId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    const auto found = std::ranges::find(*queue, id, &Sequence::id);
    if (found != queue->end()) return report(*queue, found, {.finish = Finish::cancelled});
  }
  return std::nullopt;
}

// The steps of the first so many running sequences. Only the last can be in the middle of its prompt, since
// none is admitted until there is room in a step behind it: so all that are decoding go first.
std::vector<SequenceStep> Scheduler::schedule() {
  std::vector<SequenceStep> steps;
  int64_t budget = options_.step_tokens;
  for (auto next = running_.begin(); budget > 0; ++next) {
    if (next == running_.end()) {
      if (!admit()) break;
      --next;
    }
    if (!make_room(*next)) break;
    const std::span<const int32_t> tokens = next->generation.tokens();
    const int64_t count = std::min(budget, std::ssize(tokens) - next->computed);
    steps.push_back(next->generation.plan(next->computed, count));
    steps.back().pages = next->pages.pages;
    next->computed += count;
    budget -= count;
    // Already now, so that the same prompt later in this very step shares the pages.
    pool_.publish(next->pages, tokens.first(next->computed));
  }
  return steps;
}

// Puts the youngest back until the sequence has pages for its tokens; false if that was its own fate.
// The oldest is never put back, since the cache holds a whole context.
bool Scheduler::make_room(Sequence& sequence) {
  while (!pool_.grow(sequence.pages, std::ssize(sequence.generation.tokens()))) {
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
    pool_.release(waiting_.front().pages);
    ++counts_.preemptions;
    if (&waiting_.front() == &sequence) return false;
  }
  return true;
}

bool Scheduler::admit() {
  if (waiting_.empty() || std::ssize(running_) >= options_.max_running) return false;
  Sequence& sequence = waiting_.front();
  const Generation& generation = sequence.generation;
  // A page is left for each that is running, or the newcomer would be put back at once.
  std::optional<PageList> pages = pool_.acquire(generation.request().adapter, generation.reusable(),
                                                std::ssize(generation.tokens()), std::ssize(running_));
  if (!pages) return false;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  sequence.pages = std::move(*pages);
  sequence.computed = sequence.pages.published * options_.page_size;
  restore(sequence);
  if (!sequence.cached) {
    sequence.cached = sequence.computed;
    counts_.cached_tokens += sequence.computed;
    counts_.prompt_tokens += std::ssize(generation.tokens());
  }
  return true;
}

void Scheduler::restore(Sequence& sequence) {
  const std::optional<KvState> state = std::exchange(sequence.given_state, std::nullopt);
  if (!state) return;
  std::vector<int32_t> pages = sequence.pages.pages;
  std::fill_n(pages.begin(), sequence.pages.published, -1);  // shared, and already right
  decoder_.cache().write(state->pages, pages);
  sequence.computed = std::ssize(sequence.generation.reusable());
}

std::vector<Update> Scheduler::step() {
  std::vector<Update> updates;
  try {
    run_batch(updates);
  } catch (const std::exception& error) {
    // Such as running out of memory: no request is to blame, and what the step wrote is unknown.
    while (!running_.empty()) {
      updates.push_back(report(running_, running_.begin(), {.finish = Finish::error, .error = error.what()}));
    }
  }
  return updates;
}

void Scheduler::run_batch(std::vector<Update>& updates) {
  const std::vector<SequenceStep> steps = schedule();
  if (steps.empty()) return;
  std::vector<StepResult> results = decoder_.step(steps);
  ++counts_.steps;
  auto next = running_.begin();
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto sequence = next++;
    std::optional<Event> event = sequence->generation.accept(steps[i], std::move(results[i]));
    if (event) updates.push_back(report(running_, sequence, std::move(*event)));
  }
}

// Counts the event, and removes the sequence if it is the last.
Update Scheduler::report(Queue& queue, Queue::iterator sequence, Event event) {
  const Finish finish = event.finish;
  event.cached_tokens = sequence->cached.value_or(0);
  counts_.generated_tokens += event.token ? 1 : 0;
  Update update{sequence->id, std::move(event)};
  if (finish == Finish::none) return update;
  if (finish == Finish::error) {
    // Within a tile of attention, a NaN also reaches earlier tokens, which a sound prompt may share.
    pool_.withdraw(sequence->pages);
    ++counts_.failed;
  } else if (finish == Finish::cancelled) {
    ++counts_.cancelled;
  } else {
    const Request& request = sequence->generation.request();
    if (sequence->gives_state)
      update.state = {request.prompt, request.adapter, decoder_.cache().read(sequence->pages.pages)};
    ++counts_.finished;
  }
  pool_.release(sequence->pages);
  queue.erase(sequence);
  return update;
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = counts_;
  stats.waiting = std::ssize(waiting_);
  stats.running = std::ssize(running_);
  stats.pages = decoder_.cache().pages();
  stats.used_pages = pool_.used();
  return stats;
}

}  // namespace shoal
