// gpuyard lease acquire, renew, list and release

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <csignal>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/lease_request.h"
#include "client/cli/lease_watch.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "common/date_text.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

using internal::SpanText;

constexpr Seconds kDefaultReservation = std::chrono::hours(1);
constexpr size_t kListedPurposeBytes = 40;

struct ReservationFlags {
  WishFlags wish;
  std::optional<Seconds> duration;
  std::optional<LeaseInfo::Time> start;
  std::string owner;
  std::string group;
  std::string id;
  std::string key;
};

// Such as "GPU:3, GPU:2", or "2 GPUs" for one that waits.
std::string LeasedGpusText(const LeaseInfo& lease) {
  std::string text = absl::StrJoin(lease.gpus, ", ", [](std::string* out, const LeasedGpu& gpu) {
    absl::StrAppend(out, internal::ShortName(gpu.name));
  });
  if (lease.gpus.empty()) {
    text = absl::StrCat(lease.wish.count, lease.wish.count == 1 ? " GPU" : " GPUs");
  }
  if (lease.wish.memory_bytes > 0)
    absl::StrAppend(&text, " (", BytesText(lease.wish.memory_bytes), ")");
  return text;
}

std::string BookingText(const LeaseInfo& booking) {
  return absl::StrCat("booked for ",
                      booking.group.empty() ? booking.owner : "the group " + booking.group,
                      " from ", LocalTimeText(*booking.start_time), " to ",
                      LocalTimeText(booking.expire_time.value_or(*booking.start_time)));
}

std::string TermText(const LeaseInfo& lease) {
  if (lease.start_time) return absl::StrCat(LeasedGpusText(lease), " ", BookingText(lease));
  const std::string term =
      lease.expire_time ? "for " + SpanText(*lease.expire_time - std::chrono::system_clock::now())
                        : "while its holder lives";
  return absl::StrCat("lease ", lease.id, " holds ", LeasedGpusText(lease), " ", term);
}

absl::Status ReadStart(const std::string& text, ReservationFlags& flags) {
  ASSIGN_OR_RETURN(const TypedTime typed, ParseDateTime(text, TimeDirection::kFuture));
  flags.start = absl::ToChronoTime(typed.time);
  return absl::OkStatus();
}

absl::Status Book(const CommonFlags& common, const ReservationFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(
      const v1::Lease booking,
      session.leases().Book(session.call, {.wish = WishOf(flags.wish),
                                           .start = *flags.start,
                                           .duration = flags.duration.value_or(kDefaultReservation),
                                           .purpose = PurposeOf(flags.wish),
                                           .group = flags.group,
                                           .owner = flags.owner}));
  if (common.json) {
    std::cout << Dump(MessageJson(booking)) << '\n';
    return absl::OkStatus();
  }
  Say("note", absl::StrCat(TermText(internal::ToLeaseInfo(booking)),
                           "; in that time, use `lease run`, `queue add` or graph jobs as usual"));
  for (const v1::LeaseNotice& notice : booking.notices()) Say("warning", notice.message());
  std::cout << kLeaseIdVariable << '=' << internal::Printable(booking.id()) << '\n';
  return absl::OkStatus();
}

absl::Status Reserve(const CommonFlags& common, const ReservationFlags& flags) {
  RETURN_IF_ERROR(RefuseLocal(common, "lease acquire"));
  if (flags.start) return Book(common, flags);
  signal(SIGPIPE, SIG_IGN);
  ASSIGN_OR_RETURN(const Granted granted,
                   WaitForLease(common, flags.wish,
                                {.duration = flags.duration.value_or(kDefaultReservation),
                                 .stop = StopOnInterrupt(),
                                 .owner = flags.owner}));
  const Lease& lease = granted.lease;
  RETURN_IF_ERROR(StartWatcher(lease, {}, granted.session.call));
  const LeaseInfo info = lease.info();
  if (common.json) {
    std::cout << Dump(GrantJson(lease)) << '\n';
  } else {
    Say("note", TermText(info));
    for (const std::string& variable : lease.environment()) {
      std::cout << internal::Printable(variable) << '\n';
    }
  }
  // A grant that reached nobody is released.
  if (std::cout.flush()) lease.Detach();
  return absl::OkStatus();
}

absl::Status RenewReservation(const CommonFlags& common, const ReservationFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(
      const v1::Lease lease,
      session.leases().Renew(session.call, flags.id, LeaseKey(flags.key), flags.duration));
  std::cout << (common.json ? Dump(MessageJson(lease))
                            : "Renewed: " +
                                  internal::Printable(TermText(internal::ToLeaseInfo(lease))) + ".")
            << '\n';
  return absl::OkStatus();
}

absl::Status ReleaseById(const CommonFlags& common, const ReservationFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const v1::Lease lease,
                   session.leases().Release(session.call, flags.id, LeaseKey(flags.key)));
  if (common.json) {
    std::cout << Dump(MessageJson(lease)) << '\n';
  } else {
    std::cout << (lease.has_start_time() ? "Booking " : "Lease ") << internal::Printable(flags.id)
              << (lease.state() == "ending" ? " ends once its processes have left its GPUs.\n"
                                            : " has ended.\n");
  }
  return absl::OkStatus();
}

std::string SinceText(const LeaseInfo& lease) {
  const auto since = std::chrono::system_clock::now() -
                     lease.start_time.value_or(lease.grant_time.value_or(lease.create_time));
  return lease.start_time && since < Seconds(0) ? "in " + SpanText(-since) : SpanText(since);
}

void PrintLeases(const std::vector<LeaseInfo>& leases) {
  if (leases.empty()) std::cout << "There are no leases.\n";
  const auto now = std::chrono::system_clock::now();
  internal::Table table(
      {"ID", "STATE", "USER", "GPUS", "PID", "SINCE", "ENDS IN", "IDLE", "PURPOSE"});
  std::vector<std::string> remarks;
  for (const LeaseInfo& lease : leases) {
    table.AddRow({lease.id,
                  lease.queue_position > 0 ? absl::StrCat(lease.state, " #", lease.queue_position)
                                           : lease.state,
                  lease.owner, LeasedGpusText(lease),
                  lease.holder_pid > 0 ? absl::StrCat(lease.holder_pid) : "", SinceText(lease),
                  lease.expire_time ? SpanText(*lease.expire_time - now) : "",
                  lease.idle_duration >= Seconds(1) ? SpanText(*lease.idle_duration) : "",
                  Abbreviate(lease.purpose, kListedPurposeBytes)});
    if (lease.start_time) remarks.push_back(lease.id + ": " + BookingText(lease));
    if (!lease.state_cause.empty()) remarks.push_back(lease.id + ": " + lease.state_cause);
    if (lease.expected_start_time) {
      remarks.push_back(lease.id + ": expected to start by " +
                        LocalTimeText(*lease.expected_start_time));
    }
    for (const LeaseNotice& notice : lease.notices)
      remarks.push_back(lease.id + ": " + notice.message);
  }
  std::cout << table << (remarks.empty() ? "" : "\n");
  for (const std::string& remark : remarks) std::cout << internal::Printable(remark) << '\n';
}

absl::Status ListLeases(const CommonFlags& common) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const std::vector<v1::Lease> leases, session.leases().List(session.call));
  if (common.json) {
    std::cout << Dump({{"leases", MessagesJson(leases)}}) << '\n';
  } else {
    PrintLeases(internal::ToEach(leases, internal::ToLeaseInfo));
  }
  return absl::OkStatus();
}

void AddLeaseIdFlags(Command command, ReservationFlags& flags) {
  command.Text("ID", "", flags.id, "As `gpuyard lease list` shows it").Required().NotEmpty();
  command.Text("--key", "KEY", flags.key,
               "Needed unless you are its owner or an admin (default: $GPUYARD_LEASE_KEY)");
}

}  // namespace

void AddLeaseCommands(Command program) {
  auto& flags = program.Keep<ReservationFlags>();
  const Command lease =
      program.Add("lease", "Lease GPUs to programs, or list the leases", ListLeases);
  AddLeaseRunCommand(lease);

  const Command acquire =
      lease.Add("acquire", "Reserve GPUs for a time, or book them ahead",
                [&flags](const CommonFlags& common) { return Reserve(common, flags); });
  AddWishFlags(acquire, flags.wish);
  acquire.Time("--for", flags.duration, "How long, such as 30m or 2h (default: 1h)");
  const Flag at = acquire.Parsed(
      "--at", "TIME", [&flags](const std::string& text) { return ReadStart(text, flags); },
      "Book them from this local time, such as \"friday 9:00\" or \"2027-03-05 14:00\"");
  acquire.Text("--group", "NAME", flags.group, "Book them for this group's members")
      .NotEmpty()
      .Needs(at);
  acquire.Text("--owner", "USER", flags.owner, "For admins: the user whose reservation it is")
      .NotEmpty();

  const Command renew =
      lease.Add("renew", "Extend a reservation or a time limit",
                [&flags](const CommonFlags& common) { return RenewReservation(common, flags); });
  AddLeaseIdFlags(renew, flags);
  renew.Time("--for", flags.duration, "Make it end this long from now").Required();

  lease.Add("list", "List the leases, the queue and the bookings, which is the default",
            ListLeases);
  AddLeaseIdFlags(
      lease.Add("release", "End a lease now, or cancel a booking",
                [&flags](const CommonFlags& common) { return ReleaseById(common, flags); }),
      flags);
  AddLeaseWatchCommand(lease);
}

}  // namespace gpuyard::cli
