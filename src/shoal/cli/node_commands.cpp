#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"
#include "shoal/cluster/key.h"
#include "shoal/elastic/nodes.h"

namespace shoal {
namespace {

std::vector<std::string> node_cells(const Json& node) {
  const double megabits = node["link_bytes_per_second"].get<double>() * 8 / 1e6;
  const Json& layers = node["layers"];
  return {node["id"],
          node["address"],
          node["device"] == "cpu" ? node["cores"].dump() : node["device"].get<std::string>(),
          human_bytes(node["free_bytes"]),
          fmt::format("{:.0f} GFLOP/s", node["gflops"].get<double>()),
          fmt::format("{:.1f} GB/s", node["memory_bytes_per_second"].get<double>() / 1e9),
          megabits < 1000 ? fmt::format("{:.3g} Mbit/s", megabits)
                          : fmt::format("{:.1f} Gbit/s", megabits / 1000),
          fmt::format("{:.2f} ms", node["latency_seconds"].get<double>() * 1000),
          layers.is_null() ? "-" : fmt::format("{}-{}", layers[0].get<int>(), layers[1].get<int>()),
          node["task"].is_null() ? "idle"
                                 : fmt::format("{}, for {}", node["task"].get<std::string>(),
                                               node["leader"].get<std::string>())};
}

void write_node_table(const Json& nodes) {
  std::vector<std::vector<std::string>> rows = {
      {"NODE", "ADDRESS", "CORES", "FREE", "COMPUTE", "MEMORY", "LINK", "LATENCY", "LAYERS", "JOB"}};
  for (const Json& node : nodes) rows.push_back(node_cells(node));
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column + 1 < row.size(); ++column)
      line += fmt::format("{:<{}}  ", row[column], widths[column]);
    Stream::output().write_foreign(line + row.back() + "\n");
  }
}

}  // namespace

int node_command(const Arguments& arguments, Console& console) {
  const Recipe recipe = load_recipe(arguments.recipe);
  const Stream out = Stream::output();
  if (recipe.print_key) {
    const std::string secret = cluster::find_cluster_secret(recipe.key_file, console);
    arguments.json ? out.write_json({{"key", secret}}) : out.write(secret + "\n");
    return 0;
  }
  const StopRequest& stop = stop_on_signals("\nLeaving the cluster. Press Ctrl-C again to quit at once.\n");
  cluster::lend_machine(
      recipe, console, stop.is_made, [&](const std::string& id, const std::string& address) {
        arguments.json ? out.write_json({{"id", id}, {"address", address}})
                       : out.write(fmt::format("Node {} is listening on {}\n", id, address));
      });
  return exit_status_after(stop.signal);
}

int nodes_command(const Arguments& arguments, Console& console) {
  const Json listing = cluster::list_nodes(load_recipe(arguments.recipe), console);
  if (arguments.json) {
    Stream::output().write_json(listing);
    return 0;
  }
  if (listing["nodes"].empty()) {
    console.info(
        "No nodes were found. Run 'shoal node' on the other machines; where broadcasts do not reach them, "
        "add --peers.");
  } else {
    write_node_table(listing["nodes"]);
  }
  for (const Json& absent : listing["absent"])
    Stream::output().write_foreign(fmt::format("{} is absent: {}\n", absent["address"].get<std::string>(),
                                               absent["why"].get<std::string>()));
  return 0;
}

}  // namespace shoal
