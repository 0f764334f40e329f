#include "server/leases/turns.h"

#include <algorithm>

#include "server/leases/lease_limits.h"

namespace gpuyard::server {
namespace {

// These are parts of the half-life, which is a day by default.
// A GPU that a user holds, or asks for earlier in the queue, counts as an hour of use to come.
constexpr double kUseToCome = 1.0 / 24;
constexpr double kLeastUse = 1.0 / (24 * 60);
// A request that has been its owner's first for half a day goes ahead of all newcomers.
constexpr double kLongestOvertaking = 0.5;

double GpusOf(const LeaseEnv& env, const LeaseRecord& record) {
  return static_cast<double>(QuotaGpus(env, record)) / kWholeGpu;
}

// The ranked requests exchange the places that they hold.
std::vector<LeaseRecord*> InOwnersOrder(const std::vector<LeaseRecord*>& by_arrival) {
  std::vector<LeaseRecord*> ranked = by_arrival;
  std::erase_if(ranked, [](const LeaseRecord* record) { return !record->rank.has_value(); });
  std::ranges::stable_sort(ranked, {}, &LeaseRecord::rank);
  std::vector<LeaseRecord*> ordered = by_arrival;
  auto next = ranked.begin();
  for (LeaseRecord*& record : ordered) {
    if (record->rank.has_value()) record = *next++;
  }
  return ordered;
}

}  // namespace

void AssignTurns(const LeaseEnv& env, const LeaseTable& leases) {
  struct Owner {
    double gpus = 0;
    std::vector<LeaseRecord*> queued;
  };
  std::map<std::string_view, Owner> owners;
  for (const auto& [number, record] : leases.records()) {
    Owner& owner = owners[record->lease.owner];
    if (record->queued()) {
      owner.queued.push_back(record.get());
    } else {
      owner.gpus += GpusOf(env, *record);
    }
  }
  const WallTime now = env.processes.WallNow();
  const double half_life = ToSeconds(env.options.use_half_life);
  for (auto& [name, owner] : owners) {
    const double used = leases.recent_use().Of(std::string(name), now);
    const std::vector<LeaseRecord*> ordered = InOwnersOrder(owner.queued);
    for (size_t i = 0; i < ordered.size(); ++i) {
      LeaseRecord& record = *ordered[i];
      if (i == 0 && !record.first_since.has_value()) record.first_since = now;
      const double waited = i == 0 ? ToSeconds(now - *record.first_since) : 0;
      const double use = used + owner.gpus * kUseToCome * half_life;
      record.turn = {waited > kLongestOvertaking * half_life ? -waited : use,
                     owner.queued[i]->number};
      owner.gpus += GpusOf(env, record);
    }
  }
}

void CountUse(const LeaseEnv& env, LeaseTable& leases, Clock::duration elapsed) {
  for (const auto& [number, record] : leases.records()) {
    if (record->granted())
      leases.AddUse(record->lease.owner, GpusOf(env, *record) * ToSeconds(elapsed));
  }
}

double GrantCharge(const LeaseEnv& env, const LeaseRecord& record) {
  return GpusOf(env, record) * kLeastUse * ToSeconds(env.options.use_half_life);
}

}  // namespace gpuyard::server
