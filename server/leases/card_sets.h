// Chooses the best set among the cards that would do.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "server/leases/cards.h"

namespace gpuyard::server {

struct Offer {
  int card;
  int burden;
};

// Greater for two cards that are better connected.
using Closeness = absl::FunctionRef<int(int card, int other)>;

// The set with the least burden, and among those the best connected, in the demand's order. There
// must be enough offers.
std::vector<int> PickCards(std::vector<Offer> offers, const Demand& demand, Closeness closeness);

}  // namespace gpuyard::server
