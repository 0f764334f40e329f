// A new version's way from a request to the catalog. Use these only from the executor's actions.
#pragma once

#include "server/serving/publisher.h"

namespace gpuyard::server {

// Writes the version's files, loads it from them, and only then makes it the current one.
Publisher::Cancel StartPublication(const CatalogParts& parts, PublishRequest request,
                                   Publisher::OnPublished on_published);

// Refuses to share a name that is reserved for another user.
absl::Status SetShared(const Catalog& catalog, std::optional<bool> shared, NamedModel& model);

}  // namespace gpuyard::server
