// gpuyard top

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>
#include <ftxui/component/component.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/screen/terminal.hpp>
#include <future>
#include <iostream>
#include <thread>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cli/top_view.h"
#include "client/cpp/command_client.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kTopCallPatience(3);
constexpr std::chrono::milliseconds kKeyPollTime(25);

struct MachineMessages {
  internal::AllDevices devices;
  std::vector<v1::Lease> leases;
  std::vector<v1::Job> jobs;  // The active ones first.
  v1::GetQueueResponse queue;
  std::vector<v1::QueuedCommand> commands;
};

absl::Status FetchQueue(const Session& session, const internal::Call& call, MachineMessages& all) {
  constexpr size_t kWaitingShown = 10;
  const internal::CommandClient client(*session.nodes);
  ASSIGN_OR_RETURN(all.queue, client.GetQueue(call));
  if (all.queue.users().empty()) return absl::OkStatus();
  v1::ListCommandsRequest request;
  request.add_states("running");
  ASSIGN_OR_RETURN(all.commands, client.List(call, request));
  request.set_states(0, "waiting");
  ASSIGN_OR_RETURN(const auto waiting, client.List(call, request, kWaitingShown));
  all.commands.insert(all.commands.end(), waiting.begin(), waiting.end());
  return absl::OkStatus();
}

absl::StatusOr<MachineMessages> FetchMessages(const Session& session, const internal::Call& call) {
  constexpr size_t kEndedShown = 10;
  MachineMessages all;
  ASSIGN_OR_RETURN(all.devices, session.devices().List(call, ""));
  ASSIGN_OR_RETURN(all.leases, session.leases().List(call));
  ASSIGN_OR_RETURN(const auto newest, session.jobs().List(call, {.limit = kEndedShown}));
  ASSIGN_OR_RETURN(all.jobs, session.jobs().List(call, {.active_only = true}));
  std::ranges::stable_sort(all.jobs, {}, &v1::Job::queue_position);
  std::ranges::remove_copy_if(newest, std::back_inserter(all.jobs), internal::IsActive);
  // Neither a cluster nor a server of an earlier release has a queue of commands.
  if (session.nodes->is_cluster()) return all;
  const absl::Status queue = FetchQueue(session, call, all);
  if (!absl::IsUnimplemented(queue)) RETURN_IF_ERROR(queue);
  return all;
}

absl::StatusOr<MachineState> FetchState(const Session& session, const internal::Call& call) {
  ASSIGN_OR_RETURN(const MachineMessages all, FetchMessages(session, call));
  MachineState state{internal::ToDeviceList(all.devices),
                     internal::ToEach(all.leases, internal::ToLeaseInfo),
                     internal::ToEach(all.jobs, internal::ToJobInfo),
                     internal::ToEach(all.commands, internal::ToCommandInfo)};
  for (const v1::UserQueue& queue : all.queue.users()) {
    state.queues.push_back({queue.user(), queue.waiting(), queue.stalled()});
  }
  return state;
}

ftxui::Element Styled(const ScreenLine& line) {
  ftxui::Element text = ftxui::text(line.text);
  switch (line.style) {
    case ScreenLine::Style::kTitle:
      return ftxui::bold(text);
    case ScreenLine::Style::kHeading:
      return ftxui::inverted(text);
    case ScreenLine::Style::kQuiet:
      return ftxui::dim(text);
    case ScreenLine::Style::kNotice:
      return ftxui::color(ftxui::Color::Yellow, text);
    case ScreenLine::Style::kAlarm:
      return ftxui::color(ftxui::Color::Red, text);
    case ScreenLine::Style::kPlain:
      break;
  }
  return text;
}

// FTXUI restores the terminal when the loop ends, as it does at Ctrl-C, Ctrl-Z and SIGTERM.
void ShowLive(const Session& session, TopView& view, Seconds interval) {
  auto screen = ftxui::ScreenInteractive::Fullscreen();
  screen.TrackMouse(false);
  const auto draw = [&] {
    const ftxui::Dimensions size = ftxui::Terminal::Size();
    ftxui::Elements rows;
    std::ranges::transform(view.Lines(size.dimx, size.dimy), std::back_inserter(rows), Styled);
    return ftxui::vbox(std::move(rows));
  };
  const auto on_key = [&](const ftxui::Event& event) {
    if (event == ftxui::Event::q || event == ftxui::Event::Escape) screen.Exit();
    return false;
  };
  ftxui::Loop loop(&screen, ftxui::CatchEvent(ftxui::Renderer(draw), on_key));

  // Calls run on another thread, so that keys work while the server is silent.
  const std::stop_source quit;
  std::future<absl::StatusOr<MachineState>> fetched;
  const auto start = std::chrono::steady_clock::now();
  Seconds next_fetch = interval;
  for (; !loop.HasQuitted(); std::this_thread::sleep_for(kKeyPollTime)) {
    const Seconds now = std::chrono::steady_clock::now() - start;
    if (!session.call.Check().ok()) screen.Exit();
    if (!fetched.valid() && now >= next_fetch) {
      next_fetch = now + interval;
      fetched = std::async(std::launch::async, FetchState, session,
                           internal::Call(kTopCallPatience, quit.get_token()));
    } else if (fetched.valid() && fetched.wait_for(Seconds(0)) == std::future_status::ready) {
      view.Update(fetched.get());
      screen.PostEvent(ftxui::Event::Custom);
    }
    loop.RunOnce();
  }
  quit.request_stop();
}

absl::Status RunTop(const CommonFlags& common, Seconds interval) {
  // Ctrl-C is left to FTXUI.
  ASSIGN_OR_RETURN(const Session session,
                   Session::Open(common, internal::Call(common.timeout, {})));
  if (common.json) {
    ASSIGN_OR_RETURN(const MachineMessages all, FetchMessages(session, session.call));
    Json json = DevicesJson(all.devices.message);
    json["leases"] = MessagesJson(all.leases);
    json["jobs"] = MessagesJson(all.jobs);
    json["commands"] = MessagesJson(all.commands);
    json["queues"] = MessagesJson(all.queue.users());
    std::cout << Dump(json) << '\n';
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(MachineState state, FetchState(session, session.call));
  TopView view(session.nodes->address());
  view.Update(std::move(state));
  if (IsTerminal(STDOUT_FILENO) && IsTerminal(STDIN_FILENO)) {
    ShowLive(session, view, interval);
    return absl::OkStatus();
  }
  for (const ScreenLine& line : view.Lines(80, INT32_MAX)) {
    std::cout << absl::StripTrailingAsciiWhitespace(line.text) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

void AddTopCommand(Command program) {
  auto& interval = program.Keep<std::optional<Seconds>>();
  program
      .Add("top", "Watch devices, leases, queued commands and jobs, until q",
           [&interval](const CommonFlags& common) {
             return RunTop(common, interval.value_or(Seconds(1)));
           })
      .Time("--interval", interval, "The time between updates [1s]");
}

}  // namespace gpuyard::cli
