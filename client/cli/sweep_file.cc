#include "client/cli/sweep_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>

#include "client/cli/child_process.h"
#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr size_t kMaxSweepBytes = size_t{64} << 20;
// Linux passes no longer argument to a program.
constexpr size_t kMaxSweepLineBytes = (size_t{128} << 10) - 1;

struct SweepLine {
  int number = 0;
  std::string text;
};

absl::Status BadSweep(std::string_view message) { return InvalidArgument("BAD_FILE", message); }

absl::Status BadSweepLine(const SweepLine& line, std::string_view problem) {
  return BadSweep(absl::StrCat("line ", line.number, ", ", Quote(line.text), ", ", problem));
}

absl::StatusOr<std::string> ReadSweepText(const std::string& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path == "-" ? "/dev/stdin" : path));
  std::string text;
  for (std::array<char, 1 << 16> buffer{};;) {
    ASSIGN_OR_RETURN(const size_t size, file.Read(std::as_writable_bytes(std::span(buffer))));
    text.append(buffer.data(), size);
    if (text.size() > kMaxSweepBytes) {
      return BadSweep(absl::StrCat("it is past the limit of ", BytesText(kMaxSweepBytes)));
    }
    if (size < buffer.size()) break;
  }
  if (absl::StrContains(text, '\0') || !utf8_range::IsStructurallyValid(text)) {
    return BadSweep("it is not UTF-8 text, and may be UTF-16 or Latin-1; save it as UTF-8");
  }
  return text;
}

// It joins a line that ends in a backslash to the next, as the shell would.
absl::StatusOr<std::vector<SweepLine>> SplitSweep(std::string_view text) {
  std::vector<SweepLine> lines;
  bool continued = false;
  // Some Windows programs end a file with Ctrl-Z.
  absl::ConsumeSuffix(&text, "\x1a");
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    // Two conversions to Windows' line ends leave two carriage returns.
    for (const std::string_view end : {"\r\r\n", "\r\n", "\n", "\r"}) {
      if (absl::ConsumePrefix(&text, end)) break;
    }
    // Files that were joined with `cat` have a byte order mark in the middle.
    absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    line = absl::StripTrailingAsciiWhitespace(line);
    if (!continued) {
      line = absl::StripLeadingAsciiWhitespace(line);
      if (line.empty() || line.starts_with('#')) continue;
      lines.push_back({.number = number});
    }
    const size_t backslashes = line.size() - (line.find_last_not_of('\\') + 1);
    continued = backslashes % 2 == 1;
    lines.back().text += line.substr(0, line.size() - (continued ? 1 : 0));
  }
  if (continued) return BadSweepLine(lines.back(), "ends in a backslash, but no line follows");
  if (lines.empty()) return BadSweep("it has no command");
  return lines;
}

struct BareLine {
  std::string text;  // Each quoted or escaped character is an "x", and there is no comment.
  bool quote_is_open = false;
};

BareLine Unquoted(std::string_view line) {
  std::string bare;
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '\\' && quote != '\'') {
      ++i;
    } else if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else if (letter == '#' && (bare.empty() || absl::ascii_isspace(bare.back()))) {
      break;
    } else {
      bare += letter;
      continue;
    }
    bare += 'x';
  }
  return {std::string(absl::StripTrailingAsciiWhitespace(bare)), quote != 0};
}

absl::Status CheckSweepLine(const SweepLine& line) {
  if (line.text.size() > kMaxSweepLineBytes) {
    return BadSweepLine(line, "is past the limit of 128 KiB; put it in a script");
  }
  const std::string bare = Unquoted(line.text).text;
  // A word processor or a web page puts these where the shell needs a space, a quote or a dash.
  static constexpr auto kLookalikes =
      std::to_array<std::pair<const char*, const char*>>({{"\u00a0", "a no-break space"},
                                                          {"\u202f", "a no-break space"},
                                                          {"\u200b", "a zero-width space"},
                                                          {"\u201c", "a curly quote"},
                                                          {"\u201d", "a curly quote"},
                                                          {"\u2018", "a curly quote"},
                                                          {"\u2019", "a curly quote"},
                                                          {" \u2013", "a long dash"},
                                                          {" \u2014", "a long dash"}});
  if (!std::ranges::all_of(bare, absl::ascii_isascii)) {
    for (const auto& [character, name] : kLookalikes) {
      if (!absl::StrContains(bare, character)) continue;
      return BadSweepLine(line, absl::StrCat("has ", name,
                                             ", which the shell takes for a letter; "
                                             "type it again, or put it in quotes if it is meant"));
    }
  }
  if (bare.ends_with('&') && !bare.ends_with("&&")) {
    return BadSweepLine(line,
                        "ends in &, so its exit status would be lost; remove the &, since "
                        "the queue runs the lines side by side");
  }
  if (bare.find_first_of(";&|") != std::string::npos) return absl::OkStatus();
  const std::vector<std::string_view> words =
      absl::StrSplit(bare, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  static constexpr auto kSettings = std::to_array<std::string_view>(
      {"cd ", "export ", "set ", "unset ", "source ", ". ", "wait ", "ulimit ", "umask ",
       "module load ", "conda activate ", "mamba activate ", "micromamba activate "});
  const auto begins = [&](std::string_view start) { return (bare + " ").starts_with(start); };
  const auto assigns = [](std::string_view word) {
    const size_t end = word.find_first_of("=/");
    return end != std::string_view::npos && word[end] == '=';
  };
  if (std::ranges::none_of(kSettings, begins) && !std::ranges::all_of(words, assigns)) {
    return absl::OkStatus();
  }
  return BadSweepLine(line,
                      "would not affect the other lines, since each has a shell of its own; "
                      "run it before `queue add`, which stores the folder and the "
                      "environment, or join it to a command with &&");
}

// With -n the shell runs nothing. The brackets keep a loop from spanning lines.
absl::StatusOr<bool> ShellParses(const std::string& shell, std::span<const SweepLine> lines) {
  std::string script;
  for (const SweepLine& line : lines) absl::StrAppend(&script, "( ", line.text, "\n)\n");
  const UniqueFd input(memfd_create("sweep", MFD_CLOEXEC));
  if (!input.valid() ||
      pwrite(input.get(), script.data(), script.size(), 0) != std::ssize(script)) {
    return absl::ErrnoToStatus(errno, "cannot check the commands");
  }
  ASSIGN_OR_RETURN(const pid_t child, Spawn({.words = {shell, "-n"}, .input = input.get()}));
  return AwaitExit(child) == 0;
}

absl::Status CheckSweepSyntax(const std::string& shell, std::span<const SweepLine> lines) {
  ASSIGN_OR_RETURN(const bool parses, ShellParses(shell, lines));
  if (parses) return absl::OkStatus();
  if (lines.size() == 1) {
    return BadSweepLine(lines[0], absl::StrCat("is not a whole command for ", shell,
                                               "; close its quotes, and keep a loop on one line"));
  }
  RETURN_IF_ERROR(CheckSweepSyntax(shell, lines.first(lines.size() / 2)));
  return CheckSweepSyntax(shell, lines.subspan(lines.size() / 2));
}

absl::StatusOr<std::vector<SpooledCommand>> ReadSweep(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSweepText(path));
  ASSIGN_OR_RETURN(const std::vector<SweepLine> lines, SplitSweep(text));
  const std::string shell = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
  std::vector<SpooledCommand> commands;
  for (const SweepLine& line : lines) {
    RETURN_IF_ERROR(CheckSweepLine(line));
    // Two lines that each leave a quote open would pass for one command among the others.
    if (Unquoted(line.text).quote_is_open) {
      RETURN_IF_ERROR(CheckSweepSyntax(shell, {&line, 1}));
    }
    commands.push_back({.title = line.text, .words = {shell, "-c", line.text}});
  }
  RETURN_IF_ERROR(CheckSweepSyntax(shell, lines));
  return commands;
}

}  // namespace

absl::StatusOr<std::vector<SpooledCommand>> ReadSweepFile(const std::string& path) {
  absl::StatusOr<std::vector<SpooledCommand>> commands = ReadSweep(path);
  RETURN_IF_ERROR(WithContext(commands.status(), path == "-" ? "standard input" : path));
  return commands;
}

}  // namespace gpuyard::cli
