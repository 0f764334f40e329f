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
#include "client/cli/lease_json.h"
#include "client/cli/session.h"
#include "client/cli/status_json.h"
#include "client/cli/top_view.h"
#include "common/status_macros.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kTopCallPatience(3);
constexpr std::chrono::milliseconds kKeyPollTime(25);

absl::StatusOr<MachineState> FetchState(const Pool& pool, const CallOptions& call) {
  constexpr size_t kEndedShown = 10;
  MachineState state;
  ASSIGN_OR_RETURN(state.devices, pool.Devices("", call));
  ASSIGN_OR_RETURN(state.leases, pool.Leases(call));
  ASSIGN_OR_RETURN(const std::vector<JobInfo> newest,
                   pool.Jobs({.limit = kEndedShown, .timeout = call.timeout, .stop = call.stop}));
  ASSIGN_OR_RETURN(state.jobs,
                   pool.Jobs({.active_only = true, .timeout = call.timeout, .stop = call.stop}));
  std::ranges::stable_sort(state.jobs, {}, &JobInfo::queue_position);
  std::ranges::remove_copy_if(newest, std::back_inserter(state.jobs), &JobInfo::active);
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
void ShowLive(const Pool& pool, TopView& view, Seconds interval, std::optional<Seconds> timeout) {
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
    if (timeout && now >= *timeout) screen.Exit();
    if (!fetched.valid() && now >= next_fetch) {
      next_fetch = now + interval;
      fetched = std::async(std::launch::async, FetchState, pool,
                           CallOptions{kTopCallPatience, quit.get_token()});
    } else if (fetched.valid() && fetched.wait_for(Seconds(0)) == std::future_status::ready) {
      view.Update(fetched.get());
      screen.PostEvent(ftxui::Event::Custom);
    }
    loop.RunOnce();
  }
  quit.request_stop();
}

absl::Status RunTop(const CommonFlags& common, Seconds interval) {
  ASSIGN_OR_RETURN(const Pool pool, OpenPool(common));
  ASSIGN_OR_RETURN(MachineState state, FetchState(pool, {.timeout = common.timeout}));
  if (common.json) {
    Json json = DevicesJson(state.devices);
    json.update(Json::parse(LeasesJson(state.leases)));
    json["jobs"] = JobsJson(state.jobs);
    std::cout << Dump(json) << '\n';
    return absl::OkStatus();
  }
  TopView view(pool.address());
  view.Update(std::move(state));
  if (IsTerminal(STDOUT_FILENO) && IsTerminal(STDIN_FILENO)) {
    ShowLive(pool, view, interval, common.timeout);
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
      .Add("top", "Watch devices, leases and jobs, until q",
           [&interval](const CommonFlags& common) {
             return RunTop(common, interval.value_or(Seconds(1)));
           })
      .Time("--interval", interval, "The time between updates [1s]");
}

}  // namespace gpuyard::cli
