#include "shoal/plan/machine.h"

#include "shoal/base/json.h"

namespace shoal::plan {
namespace {

constexpr double kGiga = 1e9;

// A rate that is not given is a share of an earlier one.
struct RateKey {
  const char* name;
  Unit like;
  double share;
};

constexpr std::array<RateKey, kUnits> kRateKeys = {{{"f32_gflops"},
                                                    {"bf16_gflops", Unit::f32, 1},
                                                    {"int8_gops", Unit::bf16, 1},
                                                    {"int4_gops", Unit::int8, 1},
                                                    {"attention_f32_gflops", Unit::f32, 0.7},
                                                    {"attention_bf16_gflops", Unit::bf16, 0.6},
                                                    {"int16_gops", Unit::f32, 1}}};

}  // namespace

Machine Machine::scaled(double share) const {
  Machine part = *this;
  for (double& rate : part.operations) rate *= share;
  part.memory_rate *= share;
  part.disk_rate *= share;
  return part;
}

Machine Machine::for_precision(DType precision) const {
  Machine machine = *this;
  if (!is_device) return machine;
  for (const Unit unit : {Unit::int8, Unit::int4, Unit::int16})
    machine.operations[static_cast<size_t>(unit)] =
        rate_of(precision == DType::bf16 ? Unit::bf16 : Unit::f32);
  return machine;
}

Machine Machine::from_json(const JsonFields& fields) {
  Machine machine;
  for (size_t unit = 0; unit < kUnits; ++unit) {
    const RateKey& key = kRateKeys[unit];
    machine.operations[unit] = unit == 0 || fields.has(key.name) ? fields.positive(key.name) * kGiga
                                                                 : machine.rate_of(key.like) * key.share;
  }
  machine.memory_rate = fields.positive("memory_gb_per_second") * kGiga;
  machine.disk_rate = fields.positive("disk_gb_per_second", machine.disk_rate / kGiga) * kGiga;
  return machine;
}

Json Machine::to_json() const {
  Json json = Json::object();
  for (size_t unit = 0; unit < kUnits; ++unit) json[kRateKeys[unit].name] = operations[unit] / kGiga;
  json["memory_gb_per_second"] = memory_rate / kGiga;
  json["disk_gb_per_second"] = disk_rate / kGiga;
  return json;
}

}  // namespace shoal::plan
