// Reads the command line. Only this file includes CLI11, which is slow to compile.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <utility>

#include "client/cli/commands.h"
#include "client/cli/json_output.h"
#include "client/cli/session.h"
#include "client/cpp/address.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

// A plain number is seconds.
Seconds ParseTimeout(const std::string& text) {
  double seconds = 0;
  if (absl::Duration duration; !absl::SimpleAtod(text, &seconds)) {
    seconds = absl::ParseDuration(text, &duration) ? absl::ToDoubleSeconds(duration) : 0;
  }
  if (seconds > 0) return Seconds(seconds);
  throw CLI::ValidationError(
      "--timeout", Quote(text) + " is not a time above zero; write it like 30, 500ms, 5m or 2h");
}

int64_t ParseRepeat(const std::string& text) {
  if (int32_t count = 0; absl::SimpleAtoi(text, &count) && count > 0) return count;
  throw CLI::ValidationError("--repeat",
                             Quote(text) + " is not a whole number from 1 to 2147483647");
}

// A flag that may be given many times, each with a new key. `form` is such as "NAME=FILE.npy".
CLI::Option* AddPairs(CLI::App* command, const char* flag, const char* form,
                      std::map<std::string, std::string>& pairs, const char* help) {
  const auto add = [flag, form, &pairs](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos || equals == 0 || equals + 1 == word.size()) {
        throw CLI::ValidationError(flag, Quote(word) + " is not " + form);
      }
      const std::string key = word.substr(0, equals);
      if (!pairs.emplace(key, word.substr(equals + 1)).second) {
        throw CLI::ValidationError(flag, Quote(key) + " is given twice");
      }
    }
  };
  return command->add_option_function<std::vector<std::string>>(flag, add, help)
      ->allow_extra_args(false)
      ->type_name(form);
}

std::string CheckSize(const std::string& text) {
  return std::string(ParseBytes(text).status().message());
}

std::string CheckAddress(const std::string& text) {
  return std::string(internal::ParseAddress(text).status().message());
}

std::string CheckNotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "gpuyard " GPUYARD_VERSION);
    app_.require_subcommand(0, 1);
    // The common flags go before or after the command. Help lists them under each.
    AddCommonFlags(&app_);

    CLI::App* devices = AddCommand(&app_, "devices", "List the server's GPUs and CPUs",
                                   [this] { return ShowDevices(common_, devices_); });
    devices->add_option("--type", devices_.type, "List only GPUs, or only CPUs")
        ->check(CLI::IsMember({"GPU", "CPU"}, CLI::ignore_case).description(""))
        ->type_name("GPU|CPU");
    devices->add_flag("--watch", devices_.watch, "List them again at each change, until Ctrl-C");

    CLI::App* run =
        AddCommand(&app_, "run", "Run a graph file", [this] { return RunGraph(common_, job_); });
    AddJobFlags(run);
    run->add_option("--output-dir", job_.output_dir, "Save each output as DIR/NAME.npy")
        ->check(CheckNotEmpty)
        ->type_name("DIR");
    run->add_flag("--log-placement", job_.log_placement, "Show where each node ran, and why");
    AddIterationFlags(run);

    AddJobFlags(AddCommand(&app_, "plan", "Show placement, time and memory, without running",
                           [this] { return PlanGraph(common_, job_); }));

    CLI::App* tensors = AddCommand(&app_, "tensors", "List or free your resident tensors",
                                   [this] { return ListTensors(common_); });
    tensors->require_subcommand(0, 1);
    AddCommand(tensors, "list", "List them, which is the default",
               [this] { return ListTensors(common_); });
    AddCommand(tensors, "free", "Free them now", [this] { return FreeTensors(common_, tensors_); })
        ->add_option("TENSOR", tensors_, "A name or an id")
        ->type_name("")
        ->required();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      CheckTogether();
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      return RefuseUsage(error.what());
    }
    const auto chosen = std::find_if(commands_.rbegin(), commands_.rend(),
                                     [](const auto& command) { return command.first->parsed(); });
    if (chosen == commands_.rend()) {
      std::cerr << app_.help();
      return kExitUsage;
    }
    absl::Status status = chosen->second();
    if (!status.ok() && common_.json) std::cout << ErrorJson(status) << '\n';
    if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
    if (status.ok()) return 0;
    Say("error", status.message());
    return kExitFailure;
  }

 private:
  CLI::App* AddCommand(CLI::App* parent, const char* name, const char* description,
                       std::function<absl::Status()> action) {
    CLI::App* command = parent->add_subcommand(name, description);
    AddCommonFlags(command);
    commands_.emplace_back(command, std::move(action));
    return command;
  }

  void AddCommonFlags(CLI::App* command) {
    const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
      return command->add_option(flag, value, help)->type_name(type);
    };
    add("--address", common_.address, "ADDR",
        "host:port or unix:PATH (default: $GPUYARD_ADDRESS, or 127.0.0.1:7460)")
        ->check(CheckNotEmpty)
        ->check(CheckAddress);
    command->add_flag("--json", common_.json, "Print JSON, for programs");
    command
        ->add_option_function<std::string>(
            "--timeout", [this](const std::string& text) { common_.timeout = ParseTimeout(text); },
            "Give up after this long, such as 30, 500ms or 5m")
        ->type_name("TIME");

    const std::string group = "PRIVATE SERVER";
    LocalOptions& server = common_.server;
    const CLI::Validator count = CLI::Range(0, 1 << 20).description("");
    command->add_flag("--local", common_.local, "Start a server for this command alone")
        ->group(group);
    for (CLI::Option* option : {
             command
                 ->add_option_function<std::string>(
                     "--gpus", [&server](const std::string& list) { server.gpus = list; },
                     "The GPUs to use, as in CUDA_VISIBLE_DEVICES")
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

  void AddJobFlags(CLI::App* command) {
    command->add_option("FILE", job_.file, "A graph, in JSON")->type_name("")->required();
    AddPairs(command, "--input", "NAME=FILE.npy", job_.inputs,
             "Feed an Input node; give it once for each");
    command->add_option("--device", job_.device, "The device hint for nodes that have none")
        ->type_name("HINT");
    command->add_flag("--soft", job_.soft,
                      "Move a node whose pin cannot be met, instead of failing");
    command
        ->add_option("--precision", job_.precision,
                     "fast allows TF32 and reordered products (default: strict)")
        ->check(CLI::IsMember({"strict", "fast"}).description(""))
        ->type_name("strict|fast");
    command->add_flag("--unfused", job_.unfused, "Run each node by itself, to find a fault");
  }

  void AddIterationFlags(CLI::App* command) {
    CLI::Option* repeat =
        command
            ->add_option_function<std::string>(
                "--repeat", [this](const std::string& text) { job_.repeat = ParseRepeat(text); },
                "Run the graph up to N times on the server")
            ->type_name("N");
    AddPairs(command, "--carry", "OUTPUT=INPUT", job_.carry,
             "Make an output the next iteration's input; give it once for each")
        ->needs(repeat);
    command
        ->add_option_function<std::string>(
            "--until", [this](const std::string& output) { job_.until = output; },
            "Stop once this output is true, or not zero")
        ->type_name("OUTPUT")
        ->needs(repeat);
  }

  // CLI11's own rules cannot span a command and its parent.
  void CheckTogether() const {
    if (common_.local && !common_.address.empty()) {
      throw CLI::ValidationError("--local starts its own server, so it takes no --address");
    }
    for (const CLI::Option* flag : server_flags_) {
      if (flag->count() == 0 || common_.local) continue;
      throw CLI::ValidationError(flag->get_name() + " is for a private server; add --local");
    }
  }

  int RefuseUsage(std::string message) const {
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
    Say("error", message);
    std::cerr << "See `" << path << " --help`.\n";
    return kExitUsage;
  }

  CLI::App app_{"Runs tensor graphs on the GPUs and CPUs of a gpuyard server.", "gpuyard"};
  // Each comes after its parent.
  std::vector<std::pair<const CLI::App*, std::function<absl::Status()>>> commands_;
  std::vector<const CLI::Option*> server_flags_;
  CommonFlags common_;
  DevicesFlags devices_;
  JobFlags job_;
  std::vector<std::string> tensors_;
};

}  // namespace
}  // namespace gpuyard::cli

int main(int argc, char** argv) { return gpuyard::cli::CommandLine().Run(argc, argv); }
