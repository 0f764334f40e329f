#include "client/cli/progress_bar.h"

#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <iostream>
#include <sstream>
#include <string>

#include "client/cli/session.h"
#include "client/cpp/elements.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kQuietTime(0.5);
constexpr std::chrono::milliseconds kFrameTime(100);
constexpr std::string_view kClearLine = "\r\x1b[K";

// One short of the terminal's, since a line that wraps cannot be redrawn.
int UsableWidth() {
  winsize size{};
  return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

// Such as "  #120 loss=0.0312 done=false".
std::string IterationText(const Progress& progress) {
  if (progress.iterations == 0) return "";
  std::ostringstream text;
  text << "  #" << progress.iterations << std::boolalpha;
  for (const auto& [name, scalar] : progress.scalars) {
    text << ' ' << name << '=';
    std::visit([&](auto value) { text << value; }, internal::ElementAt(scalar, 0));
  }
  return text.str();
}

std::string WaitText(const Progress& progress) {
  if (progress.queue_position == 0) return progress.detail;
  return absl::StrFormat("number %d in the queue; %s", progress.queue_position, progress.detail);
}

std::string Line(const Progress& progress, Seconds elapsed, int width) {
  if (progress.state == "waiting") {
    return absl::StrFormat("waiting %.0f s: %s", elapsed.count(), WaitText(progress));
  }
  constexpr int kTextWidth = 29;
  // The bar of a job that repeats is short, to leave room for its scalars.
  const int length = std::clamp(width - kTextWidth, 0, progress.iterations > 0 ? 10 : 40);
  const double fraction = progress.fraction > 0 ? std::min(progress.fraction, 1.0) : 0;
  std::string bar(static_cast<size_t>(fraction * length), '#');
  bar.resize(length, '-');
  return absl::StrFormat("%-11s [%s] %3d%%  %.1f s%s", progress.state, bar,
                         static_cast<int>(100 * fraction), elapsed.count(),
                         IterationText(progress));
}

}  // namespace

ProgressBar::ProgressBar() : thread_([this](const std::stop_token& stop) { Animate(stop); }) {}

void ProgressBar::Update(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  progress_ = progress;
}

void ProgressBar::Animate(const std::stop_token& stop) {
  const bool terminal = IsTerminal(STDERR_FILENO);
  bool drawn = false;
  std::string explained;
  std::condition_variable_any timer;
  while (true) {
    std::unique_lock lock(mutex_);
    if (timer.wait_for(lock, stop, kFrameTime, [&] { return stop.stop_requested(); })) break;
    const Progress progress = progress_;
    lock.unlock();
    const Seconds elapsed = std::chrono::steady_clock::now() - start_;
    if (elapsed < kQuietTime) continue;
    if (terminal) {
      const int width = UsableWidth();
      const std::string line = internal::Printable(Line(progress, elapsed, width));
      std::cerr << absl::StrFormat("\r%s\x1b[K", Abbreviate(line, width));
      drawn = true;
    } else if (progress.state == "waiting" && WaitText(progress) != explained) {
      explained = WaitText(progress);
      Say("waiting", explained);
    }
  }
  if (drawn) std::cerr << kClearLine;
}

}  // namespace gpuyard::cli
