// How ranks in other processes get their parts of a job's weights.
#pragma once

#include "shoal/loading/job_weights.h"

namespace shoal {

namespace cluster {
class BlobCache;
class HubFetcher;
}  // namespace cluster

class Reporter;

// Of the weights that --quantize rounds, and that can be rounded before they are sent.
using TravelTypes = std::map<std::string, DType>;
TravelTypes travel_types(const Model& model, Placement base);

// Answers one rank's remote_reader, until that calls end_weight_requests.
void serve_weights(Links& links, int rank, const JobWeights& weights, const TravelTypes& types);

// Asks the leader. If it `maps_files`, and this machine has the leader's files, it reads them itself.
WeightReader remote_reader(std::shared_ptr<Links> links, bool maps_files);
// The same for a cluster's node, which fetches what its cache lacks, a slice at a time: from the Hub if
// the leader lacks it too, unless that fails. The other arguments must outlive it.
WeightReader caching_reader(std::shared_ptr<Links> links, const cluster::BlobCache& cache,
                            cluster::HubFetcher& hub, Reporter& reporter);
void end_weight_requests(Links& links);

}  // namespace shoal
