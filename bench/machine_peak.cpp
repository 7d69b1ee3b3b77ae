// Prints, as JSON, the operations a second that all usable cores reach on registers, with the best
// instructions for each type, and the bytes a second that they read from memory. bf16 is 0 where f32 stands
// in.
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

#include "shoal/backends/cpu/limits.h"

int main() try {
  namespace cpu = shoal::cpu;
  const int threads = cpu::usable_cores();
  const bool is_capped = std::getenv("SHOAL_ISA") != nullptr;
  const cpu::Kernels& widest = is_capped ? cpu::best_kernels() : *cpu::supported_kernels().back();
  const cpu::Limits limits = cpu::measure_limits(threads, widest);
  fmt::print("{{\"threads\": {}, \"f32\": {:.0f}, \"bf16\": {:.0f}, \"int8\": {:.0f}, \"memory\": {:.0f}}}\n",
             threads, limits.f32, cpu::is_faster_in_bf16(widest) ? limits.bf16 : 0, limits.int8,
             limits.bytes_read);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
