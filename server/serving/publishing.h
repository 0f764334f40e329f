#pragma once

#include "server/serving/publisher.h"
#include "server/serving/repository.h"

namespace gpuyard::server {

// The two ways into the catalog, and the store that they share.
struct Publishing {
  struct Setup {
    NameStore::Setup names;
    std::filesystem::path repository;  // Empty for none.
  };

  Publishing(Store& store, ModelStore& models, Catalog& catalog, ModelLoader& loader, Setup setup)
      : names(store, models, catalog, loader, std::move(setup.names)),
        publisher({models, catalog, loader, names}),
        repository(std::move(setup.repository), {models, catalog, loader, names}) {}

  NameStore names;
  Publisher publisher;
  Repository repository;
};

}  // namespace gpuyard::server
