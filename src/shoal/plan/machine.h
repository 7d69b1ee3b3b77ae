// What a rank computes on, and what joins it to others: plain rates, measured or written down.
#pragma once

#include <array>
#include <cstdint>

#include "shoal/backends/shape/shape_backend.h"
#include "shoal/base/json_fields.h"

namespace shoal::plan {

// Rates are sustained ones, a second, for all of one rank's threads together.
struct Machine {
  std::array<double, kUnits> operations{};  // by Unit, of Work::effort
  double memory_rate = 0;                   // bytes read or written
  double disk_rate = 1e9;                   // bytes offloaded or fetched back
  bool is_device = false;                   // one of XLA's

  double rate_of(Unit unit) const { return operations[static_cast<size_t>(unit)]; }
  // With this share of its cores and of its memory's speed.
  Machine scaled(double share) const;

  // A device has no integer products: it widens weights to the job's precision.
  Machine for_precision(DType precision) const;

  // The keys are those of a topology file's hosts. Only f32_gflops and memory_gb_per_second must be there.
  static Machine from_json(const JsonFields& fields);
  Json to_json() const;
};

struct Link {
  double rate = 0;     // bytes that one rank can send in a second
  double latency = 0;  // seconds
  // False where the ranks' own cores do the copying, so that it cannot hide behind their computing.
  bool overlaps = true;
};

}  // namespace shoal::plan
