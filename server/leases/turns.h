// The order of the queue: users take turns, and the one with the least recent use goes first.
#pragma once

#include "server/leases/lease_table.h"

namespace gpuyard::server {

// Sets the `turn` of each request that waits.
void AssignTurns(const LeaseEnv& env, const LeaseTable& leases);

// Adds the time to the recent use of those who hold leases.
void CountUse(const LeaseEnv& env, LeaseTable& leases, Clock::duration elapsed);

// What a grant adds to its owner's recent use at once, so that brief leases take turns too.
double GrantCharge(const LeaseEnv& env, const LeaseRecord& record);

}  // namespace gpuyard::server
