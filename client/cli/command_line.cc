// Only this file includes CLI11.

#include "client/cli/command_line.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <utility>

#include "client/cli/json_output.h"
#include "client/cli/session.h"
#include "client/cpp/address.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/time_text.h"

namespace gpuyard::cli {
namespace {

std::string CheckSize(const std::string& text) {
  return std::string(ParseBytes(text).status().message());
}

std::string CheckAddress(const std::string& text) {
  return std::string(internal::CheckAddressForm(text).message());
}

std::string CheckNotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

absl::Status IsNot(const std::string& text, std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not ", what));
}

}  // namespace

class CommandLine {
 public:
  explicit CommandLine(std::span<char* const> words) : words_(words) {
    app_.set_version_flag("--version", "gpuyard " GPUYARD_VERSION);
    app_.require_subcommand(0, 1);
    // The common flags go before or after the command. Help lists them under each.
    AddCommonFlags(&app_);
  }

  Command program() { return {*this, &app_}; }

  int Run(int argc, char** argv) {
    const auto fail = [&](int exit_status) {
      const auto handler = failure_handlers_.find(Chosen());
      return handler == failure_handlers_.end() ? exit_status
                                                : handler->second({argv, argv + argc});
    };
    try {
      Parse({argv, argv + argc});
      CheckTogether();
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      ExplainUsage(error.what());
      return fail(kExitUsage);
    }
    const Command::Action& action = actions_[Chosen()];
    if (!action) {
      std::cerr << app_.help();
      return kExitUsage;
    }
    auto [status, exit_status] = action(common_);
    if (!status.ok() && common_.json) std::cout << ErrorJson(status) << '\n';
    if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
    if (status.ok()) return exit_status;
    Say("error", status.message());
    return fail(kExitFailure);
  }

 private:
  friend class Command;

  const CLI::App* Chosen() const {
    const CLI::App* command = &app_;
    while (!command->get_subcommands().empty()) command = command->get_subcommands()[0];
    return command;
  }

  void Parse(std::span<char*> words) {
    // CLI11 never sees another program's words, since it would rewrite one such as "[a,b]".
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    const CLI::App* named = &app_;
    for (const std::string_view word : std::span(words.begin(), dashes)) {
      for (const CLI::App* child : named->get_subcommands({})) {
        if (child->get_name() == word) named = child;
      }
    }
    const auto rest = rests_.find(named);
    const auto end = rest == rests_.end() ? words.end() : dashes;
    app_.parse(static_cast<int>(end - words.begin()), words.data());
    if (rest == rests_.end()) return;
    if (words.end() - end >= 2) return rest->second.words->assign(end + 1, words.end());
    if (rest->second.required) throw CLI::ValidationError("give the command to run after --");
  }

  void AddCommonFlags(CLI::App* command) {
    const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
      return command->add_option(flag, value, help)->type_name(type);
    };
    add("--address", common_.address, "ADDR",
        "host:port, unix:PATH, a list, or a connection file (default: $GPUYARD_ADDRESS, or "
        "127.0.0.1:7460)")
        ->check(CheckNotEmpty)
        ->check(CheckAddress);
    command->add_flag("--json", common_.json, "Print JSON, for programs");
    Command(*this, command)
        .Time("--timeout", common_.timeout, "Give up after this long, such as 30, 500ms or 5m");

    const std::string group = "PRIVATE SERVER";
    LocalOptions& server = common_.server;
    const CLI::Validator count = CLI::Range(0, 1 << 20).description("");
    command->add_flag("--local", common_.local, "Start a server for this command alone")
        ->group(group);
    for (CLI::Option* option : {
             command
                 ->add_option_function<std::string>(
                     "--gpus", [&server](const std::string& list) { server.gpus = list; },
                     "The GPUs to use, such as 0-3, gpu:1 or a UUID")
                 ->type_name("LIST"),
             add("--cpu-devices", server.cpu_devices, "N", "Split the cores into N CPU devices")
                 ->check(count),
             add("--emulate-gpus", server.emulate_gpus, "N",
                 "Add N emulated GPUs, which run on the CPU")
                 ->check(count),
             add("--emulated-gpu-memory", server.emulated_gpu_memory, "SIZE",
                 "The memory of each emulated GPU")
                 ->check(CheckSize),
             add("--split-gpus", server.split_gpus, "N", "Make N devices of each GPU")
                 ->check(count),
             add("--host-memory", server.host_memory, "SIZE",
                 "The most host memory that tensors may take")
                 ->check(CheckSize),
         }) {
      server_flags_.push_back(option->group(group));
    }
  }

  // CLI11's own rules cannot span a command and its parent.
  void CheckTogether() const {
    if (common_.local && !common_.address.empty()) {
      throw CLI::ValidationError("--local starts its own server, so it takes no --address");
    }
    for (const CLI::Option* flag : server_flags_) {
      if (flag->count() == 0 || common_.local) continue;
      throw CLI::ValidationError(absl::StrCat(
          flag->get_name(), " is for a private server; add --local",
          flag->get_name() == "--gpus" ? ". To lease a number of GPUs, use --count" : ""));
    }
  }

  void ExplainUsage(std::string message) const {
    std::string path = "gpuyard";
    const CLI::App* command = &app_;
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands()[0];
      absl::StrAppend(&path, " ", command->get_name());
    }
    std::vector<std::string_view> names;
    for (const CLI::App* child : command->get_subcommands({}))
      names.emplace_back(child->get_name());
    const std::vector<std::string> extra = command->remaining();
    if (!names.empty() && !extra.empty() && !extra[0].starts_with('-')) {
      message = absl::StrCat("there is no command ", Quote(extra[0]), "; the nearest is ",
                             Quote(Nearest(extra[0], names)));
    }
    if (rests_.contains(command) && !extra.empty() && !extra[0].starts_with('-')) {
      message = absl::StrCat("put -- before the command to run, ", Quote(extra[0]));
    }
    Say("error", message);
    std::cerr << "See `" << path << " --help`.\n";
  }

  const std::span<char* const> words_;
  CLI::App app_{"Runs tensor graphs on the GPUs and CPUs of a gpuyard server, and leases its GPUs.",
                "gpuyard"};
  std::map<const CLI::App*, Command::Action> actions_;
  std::map<const CLI::App*, Command::FailureHandler> failure_handlers_;
  struct Rest {
    std::vector<std::string>* words;
    bool required;
  };
  std::map<const CLI::App*, Rest> rests_;
  std::vector<const CLI::Option*> server_flags_;
  std::vector<std::shared_ptr<void>> kept_;
  CommonFlags common_;
};

Flag Flag::Required() const { return Flag(option_->required()); }
Flag Flag::NotEmpty() const { return Flag(option_->check(CheckNotEmpty)); }
Flag Flag::Needs(Flag other) const { return Flag(option_->needs(other.option_)); }
Flag Flag::Excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }

Flag Flag::OneOf(const std::vector<std::string>& choices) const {
  return Flag(option_->transform(CLI::IsMember(choices, CLI::ignore_case).description("")));
}

Command Command::Add(const char* name, const char* description, Action action) const {
  CLI::App* command = app_->require_subcommand(0, 1)->add_subcommand(name, description);
  // Declaring these for every command would take a third of the program's start.
  if (std::ranges::count(line_->words_, std::string_view(name)) > 0) line_->AddCommonFlags(command);
  line_->actions_[command] = std::move(action);
  return {*line_, command};
}

Flag Command::Switch(const char* name, bool& value, const char* help) const {
  return Flag(app_->add_flag(name, value, help));
}

Flag Command::Text(const char* name, const char* type, std::string& value, const char* help) const {
  return Flag(app_->add_option(name, value, help)->type_name(type));
}

Flag Command::Parsed(const char* name, const char* type, Parser parse, const char* help) const {
  const auto read = [name, parse = std::move(parse)](const std::string& text) {
    const absl::Status status = parse(text);
    if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
  };
  return Flag(app_->add_option_function<std::string>(name, read, help)->type_name(type));
}

Flag Command::ParsedEach(const char* name, const char* type, Parser parse, const char* help) const {
  const auto read = [name, parse = std::move(parse)](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const absl::Status status = parse(word);
      if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
    }
  };
  return Flag(app_->add_option_function<std::vector<std::string>>(name, read, help)
                  ->allow_extra_args(false)
                  ->type_name(type));
}

Flag Command::Count(const char* name, std::optional<int64_t>& value, const char* help) const {
  const auto parse = [&value](const std::string& text) {
    int32_t count = 0;
    if (!absl::SimpleAtoi(text, &count) || count <= 0) {
      return IsNot(text, "a whole number from 1 to 2147483647");
    }
    value = count;
    return absl::OkStatus();
  };
  return Parsed(name, "N", parse, help);
}

Flag Command::Size(const char* name, std::optional<int64_t>& bytes, const char* help) const {
  const auto parse = [&bytes](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(bytes, ParseBytes(text));
    return bytes > 0 ? absl::OkStatus() : IsNot(text, "a size above zero");
  };
  return Parsed(name, "SIZE", parse, help);
}

Flag Command::Time(const char* name, std::optional<Seconds>& value, const char* help) const {
  const auto parse = [&value](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(const double seconds, ParseSeconds(text));
    value = Seconds(seconds);
    return absl::OkStatus();
  };
  return Parsed(name, "TIME", parse, help);
}

Flag Command::List(const char* name, const char* type, std::vector<std::string>& values,
                   const char* help) const {
  CLI::Option* option = app_->add_option(name, values, help)->type_name(type);
  return Flag(option->allow_extra_args(option->get_positional()));
}

Flag Command::Pairs(const char* name, const char* form, std::map<std::string, std::string>& pairs,
                    const char* help) const {
  const auto add = [name, form, &pairs](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos || equals == 0 || equals + 1 == word.size()) {
        throw CLI::ValidationError(name, Quote(word) + " is not " + form);
      }
      const std::string key = word.substr(0, equals);
      if (!pairs.emplace(key, word.substr(equals + 1)).second) {
        throw CLI::ValidationError(name, Quote(key) + " is given twice");
      }
    }
  };
  return Flag(app_->add_option_function<std::vector<std::string>>(name, add, help)
                  ->allow_extra_args(false)
                  ->type_name(form));
}

void Command::Rest(std::vector<std::string>& words, const char* usage, bool required) const {
  app_->usage(usage);
  line_->rests_[app_] = {&words, required};
}

void Command::OnFailure(FailureHandler handler) const {
  line_->failure_handlers_[app_] = std::move(handler);
}

void Command::Own(std::shared_ptr<void> value) const { line_->kept_.push_back(std::move(value)); }

int RunCommandLine(int argc, char** argv, void (*add_commands)(Command program)) {
  CommandLine line({argv, argv + argc});
  add_commands(line.program());
  return line.Run(argc, argv);
}

}  // namespace gpuyard::cli
