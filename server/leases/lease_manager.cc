#include "server/leases/lease_manager.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "common/users_file.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/base/log.h"
#include "server/base/shutting_down.h"
#include "server/leases/lease_ends.h"
#include "server/leases/turns.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// The pause between a watcher's reports. It is shorter until a shell's lease has had a job, since
// a job that starts and ends between two reports is missed.
constexpr std::chrono::milliseconds kWatcherPause{1000};
constexpr std::chrono::milliseconds kFirstJobPause{150};

}  // namespace

LeaseManager::LeaseManager(Executor& executor, GpuSharing& sharing, Readings& readings,
                           Processes& processes, Store& store, LeaseSetup setup)
    : env_{executor,
           sharing,
           readings,
           processes,
           store,
           std::move(setup.options),
           std::move(setup.cards),
           std::move(setup.no_gpu_cause),
           std::move(setup.limits)},
      why_not_stored_(std::move(setup.why_not_stored)),
      id_prefix_(std::move(setup.id_prefix)),
      leases_(env_, std::move(setup.stored.recent_use)),
      booked_(env_, std::move(setup.stored.bookings)) {
  for (int card = 0; card < std::ssize(env_.cards); ++card) {
    card_of_gpu_.insert(card_of_gpu_.end(), env_.cards[card].devices.size(), card);
    cards_[card].drain_cause = setup.stored.drains[env_.cards[card].uuid];
  }
  for (LeaseRecord& stored : setup.stored.leases) intake_.Restore(std::move(stored));
  for (const auto& [number, record] : leases_.records()) {
    if (record->granted()) UpdateExpiry(env_, booked_, *record);
  }
  env_.executor.Post([this] {
    env_.readings.Subscribe([this] { cards_.SyncGates(); });
    bookings_.Maintain();
    queue_.Serve();
    poller_.KeepTicking();
  });
}

uint64_t LeaseManager::Acquire(const LeaseCaller& caller, LeaseRequest request,
                               LeaseListener listener) {
  const absl::Status available = CheckAvailable();
  const absl::StatusOr<LeaseRecord*> admitted =
      available.ok() ? intake_.Admit(caller, std::move(request), NewId()) : available;
  if (!admitted.ok()) {
    env_.executor.Post(
        [listener = std::move(listener), status = admitted.status()] { listener(status, ""); });
    return 0;
  }
  LeaseRecord& record = **admitted;
  record.listeners.emplace(++last_ticket_, std::move(listener));
  record.last_told = {};
  record.silence = std::min(record.silence, Clock::duration());
  if (record.granted() || record.in_contention) {
    queue_.Tell(record);
  } else {
    poller_.KeepTicking();
    poller_.Request();
  }
  return last_ticket_;
}

absl::Status LeaseManager::Check(const LeaseCaller& caller, const LeaseRequest& request) const {
  RETURN_IF_ERROR(CheckAvailable());
  return intake_.Check(caller, request).status();
}

void LeaseManager::StopListening(uint64_t ticket) {
  for (const auto& [number, record] : leases_.records()) {
    if (record->listeners.erase(ticket) == 0) continue;
    if (!record->listeners.empty()) return;
    leases_.Refuse(*record, absl::CancelledError("its caller left"));
    return queue_.Serve();
  }
}

void LeaseManager::Renew(const LeaseCaller& caller, const LeaseRenewal& renewal, Answer answer) {
  if (booked_.Find(renewal.id) != nullptr) {
    return Reply(
        std::move(answer),
        InvalidArgument("INVALID_REQUEST", absl::StrCat(renewal.id,
                                                        " is a booking, which cannot be renewed; "
                                                        "book the time after it too")));
  }
  const absl::StatusOr<LeaseRecord*> found = FindFor(caller, renewal.id, renewal.key);
  if (!found.ok()) return Reply(std::move(answer), found.status());
  LeaseRecord& record = **found;
  if (!record.granted()) return Reply(std::move(answer), record.lease);
  if (const absl::Status status = ApplyRenewal(record, renewal); !status.ok()) {
    return Reply(std::move(answer), status);
  }
  if (caller.user != record.lease.owner && !SameDigest(renewal.key, record.key)) {
    LogAdminAction(caller.user, "renew lease", renewal.id, record.lease.owner);
  }
  if (renewal.report.has_value()) {
    return HearWatcher(record, *renewal.report, caller.pid, std::move(answer));
  }
  if (record.version == record.stored_version) return Reply(std::move(answer), record.lease);
  leases_.Save(record,
               [answer = std::move(answer), lease = record.lease](const absl::Status& status) {
                 status.ok() ? answer(lease) : answer(NotStored(status));
               });
}

absl::Status LeaseManager::ApplyRenewal(LeaseRecord& record, const LeaseRenewal& renewal) {
  Lease& lease = record.lease;
  if (renewal.duration.has_value()) {
    if (!record.term_ends.has_value()) {
      return InvalidArgument(
          "INVALID_REQUEST",
          absl::StrCat("lease ", lease.id, " is not timed, so it takes no duration"));
    }
    if (record.ending > Ending::kSilent) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "LEASE_ENDING",
                       absl::StrCat("lease ", lease.id, " is ending, since ", lease.cause,
                                    "; acquire a new one"),
                       {{"lease", lease.id}});
    }
    const WallTime ends = env_.processes.WallNow() + *renewal.duration;
    RETURN_IF_ERROR(CheckExtension(env_, leases_, booked_, record, ends));
    record.term_ends = ends + record.stop_grace;
    UpdateExpiry(env_, booked_, record);
    ++record.version;
  }
  record.silence = {};
  if (!std::exchange(record.confirmed, true)) ++record.version;
  if (record.ending == Ending::kSilent) {
    record.ending = Ending::kNone;
    lease.state = Lease::State::kHeld;
    lease.cause.clear();
    lease.notices.clear();
    ++record.version;
  }
  if (!renewal.command.has_value()) return absl::OkStatus();
  const Processes::Sight sight = LookFor(env_, *renewal.command);
  if (sight != Processes::Sight::kHidden &&
      record.family.AddCommand({renewal.command->start_time, renewal.command->pid},
                               sight == Processes::Sight::kAlive)) {
    record.first_round = poller_.next_round();
    ++record.version;
  }
  return absl::OkStatus();
}

void LeaseManager::HearWatcher(LeaseRecord& record, const ProcessReport& report, int32_t pid,
                               Answer answer) {
  Watcher& watcher = record.watcher;
  const std::optional<int32_t> old_pid = watcher.pid();
  if (old_pid.value_or(0) != 0 && old_pid != pid) {
    return Reply(std::move(answer),
                 InvalidArgument("INVALID_REQUEST",
                                 absl::StrCat("process ", *old_pid, " already watches the lease")));
  }
  const std::set<ProcessKey> before = watcher.reported();
  const bool decides = watcher.Hear(report, pid, env_.self);
  record.family.heirs = watcher.reported();
  record.family_changed = record.family_changed || before != watcher.reported();
  record.replacement.used = record.replacement.used || report.used;
  if (watcher.pid() != old_pid) {
    record.first_round = poller_.next_round();
    ++record.version;
    leases_.Save(record);
  }
  const bool awaits_job = record.replacement.allowed && !record.replacement.used;
  watcher.Hold(env_.executor, awaits_job ? kFirstJobPause : kWatcherPause,
               [this, id = record.lease.id, key = record.key, answer = std::move(answer)] {
                 env_.executor.Post([this, id, key, answer] {
                   const absl::StatusOr<LeaseRecord*> found = FindFor({}, id, key);
                   if (!found.ok()) return answer(found.status());
                   (*found)->lease.look = (*found)->watcher.look();
                   answer((*found)->lease);
                 });
               });
  if (decides) poller_.Request();
}

void LeaseManager::Release(const LeaseCaller& caller, const std::string& id, const std::string& key,
                           Answer answer) {
  if (const Lease* ended = leases_.FindEnded(id)) return Reply(std::move(answer), *ended);
  if (const Booking* booking = booked_.Find(id); booking != nullptr && !stopping_) {
    return bookings_.Cancel(caller, *booking, std::move(answer));
  }
  const absl::StatusOr<LeaseRecord*> found = FindFor(caller, id, key);
  if (!found.ok()) return Reply(std::move(answer), found.status());
  LeaseRecord& record = **found;
  const bool by_holder = SameDigest(key, record.key);
  const std::string cause = absl::StrCat(by_holder ? "its holder" : caller.user, " released it");
  if (!by_holder && caller.user != record.lease.owner) {
    LogAdminAction(caller.user, "release lease", id, record.lease.owner);
  }
  Lease released = record.lease;
  const bool awaits_watcher = by_holder && record.watcher.present();
  if (record.granted()) {
    record.first_round = poller_.next_round();
    record.watcher.AskForLastLook();
    record.BeginEnding(by_holder ? Ending::kFinished : Ending::kRevoked, cause);
  } else {
    leases_.Refuse(record, MakeError(absl::StatusCode::kAborted, "LEASE_RELEASED",
                                     absl::StrCat(cause, " while it waited"), {{"lease", id}}));
  }
  released.state = Lease::State::kEnded;
  released.cause = cause;
  released.notices.clear();
  // After a round the GPUs are free if they can be, and the holder has outlived a look at its
  // children.
  const auto reply = [this, released = std::move(released), answer = std::move(answer)] {
    const LeaseRecord* left = leases_.Find(released.id);
    env_.store.Write({}, [answer, lease = left == nullptr ? released : left->lease](
                             const absl::Status& /*status*/) { answer(lease); });
  };
  if (!awaits_watcher) return poller_.Request(reply);
  record.watcher.AfterLook(
      [this, reply] { env_.executor.Post([this, reply] { poller_.Request(reply); }); });
}

void LeaseManager::Book(const LeaseCaller& caller, const BookingRequest& request, Answer answer) {
  const absl::Status available = CheckAvailable();
  available.ok() ? bookings_.Book(caller, request, NewId(), std::move(answer))
                 : Reply(std::move(answer), available);
}

void LeaseManager::SetLimits(absl::StatusOr<Limits> limits) {
  const bool error_changed =
      std::exchange(limits_error_, limits.status().message()) != limits_error_;
  if (!limits.ok()) {
    if (error_changed) LogWarning("the earlier limits stay in force", {{"error", limits_error_}});
    return;
  }
  if (*limits == env_.limits && !error_changed) return;
  // A warning, like every admin action.
  LogWarning("limits changed");
  env_.limits = *std::move(limits);
  bookings_.Maintain();
  queue_.Serve();
}

void LeaseManager::SetDrain(const LeaseCaller& caller, std::string_view hint,
                            std::optional<std::string> reason,
                            std::function<void(absl::StatusOr<int32_t>)> answer) {
  absl::StatusOr<int> card = CardNamed(env_.cards, hint);
  if (const absl::Status available = CheckAvailable(); !available.ok()) card = available;
  if (!card.ok()) {
    return env_.executor.Post(
        [answer = std::move(answer), status = card.status()] { answer(status); });
  }
  std::string cause;
  if (reason.has_value()) {
    cause = absl::StrCat("drained by ", caller.user, reason->empty() ? "" : ": ",
                         Abbreviate(*reason, 200));
  }
  env_.store.Write({SaveDrain(env_.cards[*card].uuid, cause)},
                   [this, card = *card, cause, user = caller.user,
                    answer = std::move(answer)](const absl::Status& status) {
                     if (!status.ok()) return answer(NotStored(status));
                     LogInfo(cause.empty() ? "GPU undrained" : "GPU drained",
                             {{"device", env_.cards[card].name}, {"user", user}, {"cause", cause}});
                     LogAdminAction(user, cause.empty() ? "undrain" : "drain",
                                    env_.cards[card].name);
                     cards_[card].drain_cause = cause;
                     if (cause.empty()) cards_.Retest(card);
                     queue_.Serve();
                     answer(env_.cards[card].devices[0]);
                   });
}

void LeaseManager::Shutdown() {
  stopping_ = true;
  for (LeaseRecord* record : leases_.Waiting()) {
    record->place = LeaseRecord::Place::kUnstored;  // Its row stays, for the next server.
    leases_.Refuse(*record, ShuttingDown());
  }
  leases_.SaveRecentUse();
  for (const auto& [number, record] : leases_.records()) {
    if (record->family_changed) leases_.Save(*record);
    record->watcher.Wake();
  }
}

std::vector<const Lease*> LeaseManager::List() const {
  std::vector<const Lease*> leases;
  leases.reserve(leases_.records().size());
  for (const auto& [number, record] : leases_.records()) {
    if (record->granted()) leases.push_back(&record->lease);
  }
  for (const LeaseRecord* record : leases_.Waiting()) leases.push_back(&record->lease);
  return leases;
}

std::vector<const Lease*> LeaseManager::ListBookings() const {
  std::vector<const Lease*> bookings;
  for (const Booking& booking : booked_.all()) bookings.push_back(&booking.lease);
  return bookings;
}

std::string LeaseManager::BookedCause(int32_t gpu) const {
  const Booking* booking = booked_.InForceOn(card_of_gpu_[gpu]);
  return booking == nullptr ? "" : booking->text;
}

std::vector<const Lease*> LeaseManager::LeasesOn(int32_t gpu) const {
  std::vector<const Lease*> leases;
  for (const LeaseRecord* record : leases_.On(card_of_gpu_[gpu])) {
    if (record->granted()) leases.push_back(&record->lease);
  }
  return leases;
}

int32_t LeaseManager::WaitingFor(int32_t gpu) const {
  return static_cast<int32_t>(std::ranges::count_if(leases_.records(), [&](const auto& entry) {
    const LeaseRecord& record = *entry.second;
    return !record.granted() && std::ranges::count(record.demand.cards, card_of_gpu_[gpu]) > 0;
  }));
}

const Lease* LeaseManager::LeaseOf(int32_t gpu, int32_t pid) const {
  for (const CardUser& user : cards_.UsersOf(card_of_gpu_[gpu])) {
    if (user.process->pid == pid && user.lease != nullptr) return &user.lease->lease;
  }
  return nullptr;
}

std::string LeaseManager::DrainCause(int32_t gpu) const {
  return cards_[card_of_gpu_[gpu]].drain_cause;
}

void LeaseManager::Subscribe(std::function<void(const Lease&)> on_change) {
  leases_.Subscribe(std::move(on_change));
}

absl::StatusOr<LeaseRecord*> LeaseManager::FindFor(const LeaseCaller& caller, const std::string& id,
                                                   const std::string& key) const {
  if (stopping_) return ShuttingDown();
  LeaseRecord* record = leases_.Find(id);
  if (record == nullptr) {
    const Lease* ended = leases_.FindEnded(id);
    return MakeError(absl::StatusCode::kNotFound, "LEASE_NOT_FOUND",
                     ended == nullptr ? absl::StrCat("there is no lease ", Quote(id))
                                      : absl::StrCat("lease ", id, " has ended: ", ended->cause),
                     {{"lease", Abbreviate(id, 200)}});
  }
  const bool is_owner = caller.user != kAnonymous && caller.user == record->lease.owner;
  if (is_owner || caller.is_admin || SameDigest(key, record->key)) return record;
  return MakeError(absl::StatusCode::kPermissionDenied, "NOT_HOLDER",
                   absl::StrCat("lease ", id, " belongs to ", record->lease.owner,
                                "; give its key, or ask its holder or an admin"),
                   {{"lease", id}});
}

absl::Status LeaseManager::CheckAvailable() const {
  if (stopping_) return ShuttingDown();
  if (why_not_stored_.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "LEASES_OFF",
                   absl::StrCat("this server cannot store leases or drains, since ",
                                why_not_stored_, "; start it with a --state-dir of its own"));
}

std::string LeaseManager::NewId() const {
  for (;;) {
    std::string id = id_prefix_ + RandomHex(3);
    if (leases_.Find(id) == nullptr && booked_.Find(id) == nullptr) return id;
  }
}

void LeaseManager::Reply(Answer answer, absl::StatusOr<Lease> lease) {
  env_.executor.Post([answer = std::move(answer), lease = std::move(lease)] { answer(lease); });
}

void LeaseManager::OnRound(const PollRound& round) {
  CountUse(env_, leases_, round.elapsed);
  monitor_.Review(round);
  queue_.Enter(round);
  queue_.Serve();
}

bool LeaseManager::HasNoJob(const LeaseRecord& record) const {
  return record.first_round < poller_.next_round() &&
         record.family.AnyJob(poller_.processes()) == nullptr && cards_.WhatRemains(record).empty();
}

}  // namespace gpuyard::server
