// A cluster's machines, with the figures that plans need.
#pragma once

#include "shoal/cluster/roster.h"
#include "shoal/plan/machine.h"
#include "shoal/recipe/recipe.h"

namespace shoal::cluster {

// For Member::figures.
std::string measure_figures(const Recipe& recipe, uint64_t memory);
plan::Machine rates_of(const Member& member);

std::optional<uint64_t> memory_limit_of(const Recipe& recipe);
// Gives NodeStatus::memory. Throws InputError if the recipe's device cannot be used.
std::function<uint64_t()> memory_gauge(const Recipe& recipe);
PeerList peers_of(const Recipe& recipe);

// An entry of the list that `shoal nodes` gives.
Json describe_member(const Member& member);

// Looks until `is_enough` says so, or `seconds` have passed, and says once whom it waits for.
// Throws InputError if a listed peer refuses, and warns of other nodes that do.
Attendance wait_for_nodes(const std::function<Attendance()>& look, bool are_listed, double seconds,
                          const std::function<bool(const Attendance&)>& is_enough, Reporter& reporter);

// "10.0.0.2:7447 refuses this machine: ...", with what to do about it.
std::string refusal_message(const Absentee& absentee);

}  // namespace shoal::cluster
