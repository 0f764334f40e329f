// Work on a model's weights alone, such as putting filters in a kernel's order, is done by the job
// that makes a replica. The replica keeps the results, and later jobs read those.
#pragma once

#include "server/graph/program.h"

namespace gpuyard::server {

// Replaces the tasks whose results the job was given. A job that keeps weights keeps the others'
// results too, as its last outputs, and then does not keep the weights that they replace.
void PrepareWeights(const ProgramOptions& options, Round& round, Program& program);

}  // namespace gpuyard::server
