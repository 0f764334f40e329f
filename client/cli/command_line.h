// Declares commands and their flags. It hides CLI11, which is slow to compile.
//
//   void AddGreetCommand(Command program) {
//     auto& name = program.Keep<std::string>();
//     program.Add("greet", "Say hello", [&name](const CommonFlags& common) { return Greet(name); })
//         .Text("--name", "NAME", name, "Whom to greet");
//   }
#pragma once

#include <absl/status/status.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuyard/pool.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace gpuyard::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// The flags that every command takes.
struct CommonFlags {
  std::string address;
  bool json = false;
  bool local = false;
  LocalOptions server;
  std::optional<Seconds> timeout;
};

// How a command ended: with a status, whose error is printed and exits with 1, or with an exit
// status of its own.
struct Outcome {
  Outcome(absl::Status result) : status(std::move(result)) {}  // NOLINT(*-explicit-*)
  explicit Outcome(int exit) : exit_status(exit) {}

  absl::Status status;
  int exit_status = 0;
};

// A flag, or an argument if its name starts with no dash. Breaking a rule is a usage error.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag Required() const;
  Flag NotEmpty() const;
  // In any case. The value is stored as `choices` spells it.
  Flag OneOf(const std::vector<std::string>& choices) const;
  Flag Needs(Flag other) const;
  Flag Excludes(Flag other) const;

 private:
  CLI::Option* option_;
};

class CommandLine;

// The program, or one of its commands. `type` is how help shows a flag's value, such as "FILE".
class Command {
 public:
  using Action = std::function<Outcome(const CommonFlags&)>;
  using Parser = std::function<absl::Status(const std::string&)>;
  // Takes the words of the command line, which may not have parsed, and gives the exit status.
  using FailureHandler = std::function<int(std::span<char* const> words)>;

  Command(CommandLine& line, CLI::App* app) : line_(&line), app_(app) {}

  // With no action, the new command only groups others.
  Command Add(const char* name, const char* description, Action action = {}) const;

  // A place for flags' values that lasts as long as the command line.
  template <typename T>
  T& Keep() const {
    const auto value = std::make_shared<T>();
    Own(value);
    return *value;
  }

  Flag Switch(const char* name, bool& value, const char* help) const;
  Flag Text(const char* name, const char* type, std::string& value, const char* help) const;
  Flag Parsed(const char* name, const char* type, Parser parse, const char* help) const;
  // The same, for a flag that may be given many times.
  Flag ParsedEach(const char* name, const char* type, Parser parse, const char* help) const;
  // These three are above zero.
  Flag Count(const char* name, std::optional<int64_t>& value, const char* help) const;
  Flag Size(const char* name, std::optional<int64_t>& bytes, const char* help) const;
  Flag Time(const char* name, std::optional<Seconds>& value, const char* help) const;
  // A flag that may be given many times, or an argument of many words.
  Flag List(const char* name, const char* type, std::vector<std::string>& values,
            const char* help) const;
  // A flag that may be given many times, each with a new key. `form` is such as "OUTPUT=INPUT".
  Flag Pairs(const char* name, const char* form, std::map<std::string, std::string>& pairs,
             const char* help) const;
  // Another program's command line: all that follows `--`. `usage` is the first line of the help.
  void Rest(std::vector<std::string>& words, const char* usage, bool required = true) const;

  // Called after an error of this command has been printed, be it a usage error.
  void OnFailure(FailureHandler handler) const;

 private:
  void Own(std::shared_ptr<void> value) const;

  CommandLine* line_;
  CLI::App* app_;
};

// Lets `add_commands` declare the commands, runs the chosen one, and gives the exit status.
int RunCommandLine(int argc, char** argv, void (*add_commands)(Command program));

}  // namespace gpuyard::cli
