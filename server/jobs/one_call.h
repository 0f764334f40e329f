// Some jobs must go to RunStream, since one call could not carry their outputs or show their wait.
#pragma once

#include "server/jobs/request.h"

namespace gpuyard::server {

absl::Status UseStream(std::string_view cause);
absl::Status CheckFitsOneCall(const JobRequest& request, const PlannedJob& planned);

}  // namespace gpuyard::server
