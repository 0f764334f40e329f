#include "server/serving/repository.h"

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/serving/repository_files.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::milliseconds kRepositoryPollPeriod{500};
// A large repository takes at most one part in this many of a thread's time.
constexpr int kPollIdleFactor = 20;
// After a failure that may pass by itself, such as a lack of memory.
constexpr std::chrono::seconds kRepositoryRetryPause{30};
constexpr int32_t kMaxUpdatesAtOnce = 4;

}  // namespace

Repository::Repository(std::filesystem::path root, const CatalogParts& parts)
    : root_(std::move(root)), parts_(parts) {
  if (!root_.empty()) parts_.loader.SetRefresher(std::bind_front(&Repository::Refresh, this));
}

void Repository::Scan(std::function<void(const absl::StatusOr<Stamps>&)> on_stamps) {
  parts_.store.disk().Run([this, on_stamps = std::move(on_stamps)] {
    parts_.loader.executor().Post([on_stamps, stamps = StampModels(root_)] { on_stamps(stamps); });
  });
}

void Repository::Start(Done done) {
  if (root_.empty()) return done(absl::OkStatus());
  Scan([this, done = std::move(done)](const absl::StatusOr<Stamps>& stamps) {
    if (!stamps.ok()) return done(WithContext(stamps.status(), "--model-repository"));
    const auto left = std::make_shared<size_t>(stamps->size() + 1);
    const auto count_down = [this, left, done] {
      if (--*left > 0) return;
      done(absl::OkStatus());
      Poll();
    };
    for (const auto& [name, stamp] : *stamps) {
      watched_[name] = {.seen = stamp, .waiting = {count_down}};
      Update(name, /*load=*/false);
    }
    count_down();
  });
}

void Repository::Poll() {
  Executor& executor = parts_.loader.executor();
  Scan([this, &executor, start = executor.Now()](const absl::StatusOr<Stamps>& stamps) {
    // A file system that is away for a moment must not take the models with it.
    if (!std::exchange(unreadable_, !stamps.ok()) && !stamps.ok()) {
      LogWarning(stamps.status().message());
    }
    if (stamps.ok()) {
      for (const auto& [name, stamp] : *stamps) watched_.try_emplace(name);
      for (auto& [name, watched] : watched_) {
        const auto found = stamps->find(name);
        const std::string stamp = found == stamps->end() ? "" : found->second;
        watched.settled = std::exchange(watched.seen, stamp) == stamp;
      }
      StartUpdates();
    }
    executor.PostAfter(std::max<Clock::duration>(kRepositoryPollPeriod,
                                                 kPollIdleFactor * (executor.Now() - start)),
                       [this] { Poll(); });
  });
}

void Repository::Refresh(const std::string& name, std::function<void()> then) {
  if (!CheckModelName(name).ok()) return then();
  parts_.store.disk().Run([this, name, then = std::move(then)] {
    parts_.loader.executor().Post([this, name, then, stamp = StampOf(root_ / name)] {
      // Only the poll decides that a model has gone.
      if (stamp.empty()) return then();
      Watched& watched = watched_[name];
      watched.seen = stamp;
      watched.waiting.push_back(then);
      StartUpdates();
    });
  });
}

void Repository::StartUpdates() {
  std::erase_if(watched_, [](const auto& entry) {
    const Watched& it = entry.second;
    return it.seen.empty() && it.applied.empty() && it.known.empty() && !it.busy &&
           it.waiting.empty();
  });
  const Clock::time_point now = parts_.loader.executor().Now();
  for (auto& [name, watched] : watched_) {
    const bool is_due = watched.seen != watched.applied ||
                        watched.retry_time.value_or(Clock::time_point::max()) <= now;
    const bool may_start = watched.settled && is_due && updates_ < kMaxUpdatesAtOnce;
    if (!watched.busy && (may_start || !watched.waiting.empty())) Update(name, /*load=*/true);
  }
}

void Repository::Update(const std::string& name, bool load) {
  Watched& watched = watched_[name];
  watched.busy = true;
  watched.retry_time.reset();
  // Until it has been loaded, it differs from any stamp.
  watched.applied = load ? watched.seen : "unloaded";
  ++updates_;
  auto on_done = [this, name, load, waiting = std::exchange(watched.waiting, {})](
                     KnownVersions known, bool worth_retrying) {
    Watched& updated = watched_[name];
    updated.busy = false;
    updated.known = std::move(known);
    if (worth_retrying) updated.retry_time = parts_.loader.executor().Now() + kRepositoryRetryPause;
    --updates_;
    for (const auto& then : waiting) then();
    if (load) parts_.loader.executor().Post([this] { StartUpdates(); });
  };
  UpdateFromFolder(parts_,
                   {.folder = root_ / name,
                    .exists = !watched.seen.empty(),
                    .load = load,
                    .known = watched.known},
                   std::move(on_done));
}

}  // namespace gpuyard::server
