#include "server/leases/lease_intake.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/leases/lease_limits.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxPurposeBytes = 1024;

std::optional<Clock::duration> LengthOf(const LeaseRequest& request) {
  return request.duration.has_value() ? request.duration : request.time_limit;
}

absl::Status CheckRepeat(const LeaseRecord& first, const LeaseRequest& request) {
  GpuWish wish = request.wish;
  if (wish.count == 0) wish.count = std::max<int>(1, std::ssize(wish.devices));
  // Earlier releases stored only when a timed lease ends. A client without a session names no
  // holder.
  const bool same_term = first.lease.time_limit.has_value()
                             ? first.lease.time_limit == LengthOf(request)
                             : first.term_ends.has_value() == LengthOf(request).has_value();
  const bool same_holder =
      !first.lease.holder || !request.holder || first.lease.holder == request.holder;
  if (wish == first.lease.wish && same_term && same_holder) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kAlreadyExists, "REQUEST_ID_REUSED",
      absl::StrCat("request id ", Quote(request.request_id), " belongs to lease ", first.lease.id,
                   ", which asked for other GPUs, another duration or another holder; "
                   "give each request an id of its own"),
      {{"request_id", request.request_id}, {"lease", first.lease.id}});
}

}  // namespace

absl::StatusOr<Demand> LeaseIntake::Check(const LeaseCaller& caller,
                                          const LeaseRequest& request) const {
  ASSIGN_OR_RETURN(Demand demand, ResolveWish(env_.cards, request.wish, env_.no_gpu_cause));
  if (const std::optional<Clock::duration> length = LengthOf(request)) {
    RETURN_IF_ERROR(CheckLeaseLength(env_, caller.user, *length));
  }
  if (!caller.is_admin && !bookings_.Covers(caller.user, demand)) {
    RETURN_IF_ERROR(CheckFitsQuotas(env_, caller.user, demand));
  }
  return demand;
}

absl::StatusOr<LeaseRecord*> LeaseIntake::Admit(const LeaseCaller& caller, LeaseRequest request,
                                                std::string id) {
  size_t of_user = 0;
  LeaseRecord* place = nullptr;
  for (const auto& [number, record] : leases_.records()) {
    if (record->lease.owner != caller.user) continue;
    ++of_user;
    if (request.request_id.empty() || record->request_id != request.request_id) continue;
    if (record->ending != Ending::kNone) continue;
    RETURN_IF_ERROR(CheckRepeat(*record, request));
    record->rank = request.rank;
    if (!record->absent_until.has_value()) return record.get();
    place = record.get();
  }
  if (place == nullptr && of_user >= kMaxLeasesPerUser) {
    return InvalidArgument("LIMIT_EXCEEDED",
                           absl::StrCat(caller.user, " holds or waits for ", of_user,
                                        " leases, which is the limit; release some"),
                           {{"limit", "leases"}});
  }
  const std::vector<std::string> exported_uuids = std::exchange(request.exported_uuids, {});
  ASSIGN_OR_RETURN(LeaseRecord record, MakeRecord(caller, std::move(request)));
  if (place == nullptr) {
    record.lease.id = std::move(id);
    place = &leases_.Insert(std::move(record));
  } else {
    record.lease.id = place->lease.id;
    record.lease.create_time = place->lease.create_time;
    record.number = place->number;
    record.turn = place->turn;
    record.first_since = place->first_since;
    record.place = place->place;
    *place = std::move(record);
  }
  shells_.NoteRequest(*place, exported_uuids);
  return place;
}

absl::StatusOr<LeaseRecord> LeaseIntake::MakeRecord(const LeaseCaller& caller,
                                                    LeaseRequest request) const {
  ASSIGN_OR_RETURN(Demand demand, Check(caller, request));
  request.wish.count = demand.count;
  LeaseRecord record{.lease = {.owner = caller.user,
                               .purpose = Abbreviate(request.purpose, kMaxPurposeBytes),
                               .command_line = Abbreviate(request.command_line, kMaxPurposeBytes),
                               .wish = request.wish,
                               .holder = request.holder,
                               .create_time = env_.processes.WallNow(),
                               .by_heartbeat = !request.duration.has_value(),
                               .time_limit = LengthOf(request)},
                     .key = RandomHex(16),
                     .request_id = std::move(request.request_id),
                     .first_round = poller_.next_round(),
                     .demand = std::move(demand),
                     .rank = request.rank,
                     .has_quota = !caller.is_admin,
                     .asker_pid = caller.pid,
                     .wait = request.wait,
                     .arrival = env_.executor.Now()};
  if (request.time_limit.has_value()) record.stop_grace = kStopGrace;
  if (const std::optional<ProcessIdentity>& holder = request.holder; holder.has_value()) {
    const Processes::Sight sight = LookFor(env_, *holder);
    if (sight == Processes::Sight::kGone) return HolderGone(holder->pid);
    record.lease.by_heartbeat = sight == Processes::Sight::kHidden;
    if (sight == Processes::Sight::kAlive) {
      record.family.holder = ProcessKey{holder->start_time, holder->pid};
      record.family.holder_uid = env_.processes.UidOf(holder->pid);
    }
    record.replacement.allowed = request.replace_finished;
  }
  return record;
}

void LeaseIntake::Restore(LeaseRecord stored) {
  LeaseRecord& record = leases_.Insert(std::move(stored));
  Lease& lease = record.lease;
  Family& family = record.family;
  if (!record.granted()) {
    absl::StatusOr<Demand> demand = ResolveWish(env_.cards, lease.wish, env_.no_gpu_cause);
    if (lease.holder.has_value() && !lease.by_heartbeat) {
      family.holder = ProcessKey{lease.holder->start_time, lease.holder->pid};
      if (LookFor(env_, *lease.holder) != Processes::Sight::kAlive)
        demand = HolderGone(lease.holder->pid);
    }
    if (!demand.ok()) return leases_.Refuse(record, demand.status());
    record.demand = *std::move(demand);
    record.key = RandomHex(16);
    record.absent_until = env_.executor.Now() + kRestartGrace;
    lease.cause = "the server has restarted, and keeps this place until its caller is back";
    return;
  }
  for (const std::string& uuid : record.uuids) {
    const auto card = std::ranges::find(env_.cards, uuid, &Card::uuid);
    if (card == env_.cards.end()) continue;
    leases_.Assign(record, static_cast<int>(card - env_.cards.begin()));
    lease.gpus.push_back(card->devices[0]);
  }
  if (family.holder_uid < 0 && family.holder.has_value() &&
      env_.processes.Look(*family.holder) == Processes::Sight::kAlive) {
    family.holder_uid = env_.processes.UidOf(family.holder->pid);
  }
  record.silence = -kRestartGrace;
}

Processes::Sight LookFor(const LeaseEnv& env, const ProcessIdentity& process) {
  if (env.self.boot_id.empty() || process.boot_id != env.self.boot_id ||
      process.pid_namespace != env.self.pid_namespace) {
    return Processes::Sight::kHidden;
  }
  return env.processes.Look({process.start_time, process.pid});
}

}  // namespace gpuyard::server
