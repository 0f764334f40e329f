// gpuyard run, plan, submit, result and cancel

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/input_files.h"
#include "client/cli/json_output.h"
#include "client/cli/message_json.h"
#include "client/cli/output_files.h"
#include "client/cli/progress_bar.h"
#include "client/cli/session.h"
#include "client/cpp/elements.h"
#include "client/cpp/messages.h"
#include "client/cpp/named_model_client.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

using internal::Printable;

struct JobFlags {
  std::string file;
  InputFlags inputs;
  std::string device;
  bool soft = false;
  std::string precision = "strict";
  bool unfused = false;
  bool detail = false;
  bool split = false;
  bool whole = false;
  bool dot = false;  // For `plan` only.
  // For the other commands.
  std::optional<int64_t> repeat;
  std::map<std::string, std::string> carry;  // From an output to an input.
  std::optional<std::string> until;
  std::string output_dir;
  bool log_placement = false;
  int32_t priority = 0;
  std::string trace_file;
  bool trace = false;
  std::string request_id;
  std::string id;
  bool deletes = false;
};

// A file wins over a model of the same name.
bool NamesModel(const std::string& word) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-:", c); };
  std::error_code ignored;
  const std::filesystem::file_status file = std::filesystem::status(word, ignored);
  return !word.empty() && absl::ascii_isalnum(word[0]) && std::ranges::all_of(word, fits) &&
         !absl::EndsWithIgnoreCase(word, ".onnx") && !absl::EndsWithIgnoreCase(word, ".json") &&
         (!std::filesystem::exists(file) || std::filesystem::is_directory(file));
}

// Empty for a named model, which needs the server.
absl::StatusOr<std::optional<Graph>> ReadGraph(const JobFlags& flags, const InputFiles& sources) {
  if (NamesModel(flags.file) && !flags.split && !flags.whole) return std::nullopt;
  if (!absl::EndsWithIgnoreCase(flags.file, ".onnx")) {
    if (!flags.split && !flags.whole) return Graph::FromFile(flags.file);
    return InvalidArgument("INVALID_REQUEST",
                           "--split and --whole are for a model's file, whose name ends in .onnx");
  }
  const ModelRun run = flags.split ? ModelRun::kSplit : ModelRun::kAuto;
  ASSIGN_OR_RETURN(const Model model,
                   Model::FromFile(flags.file, flags.whole ? ModelRun::kWhole : run));
  return model.AsGraph(sources.Names());
}

absl::StatusOr<Graph> GraphOf(const std::optional<Graph>& file, const Session& session,
                              const JobFlags& flags) {
  if (file.has_value()) return *file;
  const absl::StatusOr<Model> model =
      internal::NamedModelClient(*session.nodes).Get(session.call, flags.file);
  if (model.ok()) return model->AsGraph();
  if (!absl::IsNotFound(model.status())) return model.status();
  return WithContext(model.status(), Quote(flags.file) + " is not a file");
}

struct LoadedJob {
  Session session;
  Graph graph;
  Inputs inputs;
};

// A mistake in a file is told without a server, unless only the server knows the graph.
absl::StatusOr<LoadedJob> LoadJob(const CommonFlags& common, const JobFlags& flags, bool for_plan) {
  ASSIGN_OR_RETURN(const InputFiles sources, InputFiles::Open(flags.inputs));
  ASSIGN_OR_RETURN(const std::optional<Graph> file, ReadGraph(flags, sources));
  Inputs inputs;
  if (file.has_value()) {
    ASSIGN_OR_RETURN(inputs, sources.Read(*file, for_plan));
  }
  ASSIGN_OR_RETURN(Session session, Session::Open(common));
  ASSIGN_OR_RETURN(Graph graph, GraphOf(file, session, flags));
  if (!file.has_value()) {
    ASSIGN_OR_RETURN(inputs, sources.Read(graph, for_plan));
  }
  return LoadedJob{std::move(session), std::move(graph), std::move(inputs)};
}

RunOptions Options(const CommonFlags& common, const JobFlags& flags) {
  return {.default_device = flags.device,
          .soft_placement = flags.soft,
          .precision = flags.precision == "fast" ? Precision::kFast : Precision::kStrict,
          .unfused = flags.unfused,
          .priority = flags.priority,
          .detail = flags.detail || common.json,
          .trace = flags.trace || !flags.trace_file.empty(),
          .dot = flags.dot,
          .repeat = flags.repeat,
          .carry = flags.carry,
          .until = flags.until,
          .request_id = flags.request_id};
}

// The server knows nothing of flags and files.
absl::Status Advise(const absl::Status& error, const JobFlags& flags) {
  const std::string reason = ErrorReason(error);
  const std::string node = ErrorField(error, "node");
  std::string advice;
  if (reason == "MISSING_INPUT") {
    advice = absl::StrCat("use --input ", node, "=FILE.npy");
  } else if (absl::IsInvalidArgument(error) && reason != "INVALID_DEVICE" &&
             flags.inputs.named.contains(node)) {
    advice = absl::StrCat("from --input ", node, "=", flags.inputs.named.at(node));
  } else if (!flags.soft && (reason == "DEVICE_NOT_FOUND" || reason == "DEVICE_UNUSABLE")) {
    advice = "see --soft";
  } else {
    return error;
  }
  return MakeError(error.code(), reason, absl::StrCat(error.message(), " (", advice, ")"),
                   ErrorFields(error));
}

// The bar is gone by the time that this returns.
template <typename Options, typename Work>
auto WithProgress(Options options, const Work& work) {
  ProgressBar bar;
  options.on_progress = [&](const Progress& progress) { bar.Update(progress); };
  return work(options);
}

void PrintShortcuts(const Report& report) {
  for (const std::string& shortcut : report.shortcuts)
    std::cout << "shortcut: " << Printable(shortcut) << '\n';
}

std::string StringTypeText(const Shape& shape) { return "string" + ShapeText(shape); }

void PrintResult(const Result& result, const std::map<std::string, std::string>& files) {
  constexpr int64_t kMaxValuesBesideFile = 64;
  for (const std::string& name : result.output_names) {
    const auto file = files.find(name);
    const auto print = [&](const std::string& type, const Shape& shape, const auto& values) {
      std::cout << Printable(name) << ": " << type;
      if (file != files.end()) std::cout << ", saved as " << Printable(file->second);
      std::cout << '\n';
      if (file == files.end() || internal::CountLeaves(shape) <= kMaxValuesBesideFile) {
        std::cout << values << '\n';
      }
    };
    if (result.strings.contains(name)) {
      const StringTensor& strings = result.strings.at(name);
      print(StringTypeText(strings.shape), strings.shape, strings);
    } else {
      const Tensor& tensor = result.outputs.at(name);
      print(TypeText(tensor.type()), tensor.shape(), tensor);
    }
  }
  PrintShortcuts(result);
  std::cout << "Ran ";
  if (result.iterations > 1) std::cout << result.iterations << " iterations ";
  std::cout << "in " << SecondsText(result.run_seconds);
  if (result.wait_seconds >= 0.1)
    std::cout << ", after waiting " << SecondsText(result.wait_seconds);
  std::cout << ".\n";
}

void PrintPlan(const Plan& plan, const std::vector<std::string>& names, bool detail) {
  std::cout << PlacementLog(plan, {.detail = detail}) << '\n';
  for (const std::string& name : names) {
    std::cout << Printable(name) << ": "
              << (plan.strings.contains(name) ? StringTypeText(plan.strings.at(name))
                                              : TypeText(plan.outputs.at(name)))
              << '\n';
  }
  PrintShortcuts(plan);
}

// Line by line, since Printable would escape the newlines too.
void PrintDot(std::string_view dot) {
  for (const std::string_view line : absl::StrSplit(dot, '\n', absl::SkipEmpty()))
    std::cout << Printable(line) << '\n';
}

absl::Status CheckDestinations(const JobFlags& flags) {
  if (!flags.output_dir.empty()) RETURN_IF_ERROR(PrepareOutputFolder(flags.output_dir));
  return flags.trace_file.empty() ? absl::OkStatus() : CheckTraceFile(flags.trace_file);
}

absl::Status Save(const Result& result, const JobFlags& flags, ResultFiles& files) {
  for (const std::string& warning : result.warnings) Say("warning", warning);
  if (!flags.output_dir.empty()) {
    RETURN_IF_ERROR(files.SaveOutputs(flags.output_dir, result, StopOnInterrupt()));
  }
  if (flags.trace_file.empty()) return absl::OkStatus();
  if (!result.trace.empty()) return files.SaveTrace(flags.trace_file, result.trace);
  Say("warning", "the job has no trace, since it was submitted without --trace");
  return absl::OkStatus();
}

void Show(const Result& result, const v1::Report& report, const CommonFlags& common,
          const JobFlags& flags, const ResultFiles& files) {
  if (common.json) {
    std::cout << ResultJson(result, report, files.paths()) << '\n';
    return;
  }
  if (flags.log_placement || flags.detail)
    std::cout << PlacementLog(result, {.detail = flags.detail}) << '\n';
  PrintResult(result, files.paths());
}

absl::Status RunGraph(const CommonFlags& common, const JobFlags& flags) {
  ASSIGN_OR_RETURN(const LoadedJob loaded, LoadJob(common, flags, /*for_plan=*/false));
  const Session& session = loaded.session;
  RETURN_IF_ERROR(CheckDestinations(flags));
  v1::Report report;
  const absl::StatusOr<Result> result =
      WithProgress(Options(common, flags), [&](const RunOptions& it) {
        return session.runs().Run(session.call, loaded.graph, loaded.inputs, it, &report);
      });
  if (!result.ok()) return Advise(result.status(), flags);
  ResultFiles files(/*sync=*/false);
  RETURN_IF_ERROR(Save(*result, flags, files));
  Show(*result, report, common, flags, files);
  return absl::OkStatus();
}

absl::Status SubmitGraph(const CommonFlags& common, const JobFlags& flags) {
  ASSIGN_OR_RETURN(const LoadedJob loaded, LoadJob(common, flags, /*for_plan=*/false));
  const Session& session = loaded.session;
  const absl::StatusOr<v1::Job> job =
      WithProgress(Options(common, flags), [&](const RunOptions& it) {
        return session.jobs().Submit(session.call, loaded.graph, loaded.inputs, it);
      });
  if (!job.ok()) return Advise(job.status(), flags);
  std::cout << (common.json ? Dump(MessageJson(*job)) : Printable(job->id())) << '\n';
  return absl::OkStatus();
}

// Saves a result so that the server's copy is no longer needed, or fails.
absl::Status SaveForDeletion(const Result& result, const JobFlags& flags, ResultFiles& files) {
  RETURN_IF_ERROR(Save(result, flags, files));
  if (!result.trace.empty() && flags.trace_file.empty()) {
    return absl::FailedPreconditionError(
        "its trace is not saved; add --trace FILE, or discard the job with `gpuyard cancel ID "
        "--delete`");
  }
  return files.CheckAllOnDisk();
}

Outcome FetchResult(const CommonFlags& common, const JobFlags& flags) {
  if (flags.deletes && flags.output_dir.empty()) {
    Say("error",
        "--delete needs --output-dir, since a result that is only printed would be lost; "
        "`gpuyard cancel ID --delete` discards one");
    return Outcome(kExitUsage);
  }
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  RETURN_IF_ERROR(CheckDestinations(flags));
  // With --delete, the result must not start to expire if it cannot be saved.
  const ResultOptions options{.preview = flags.output_dir.empty() || flags.deletes};
  v1::Report report;
  ASSIGN_OR_RETURN(const Result result, WithProgress(options, [&](const ResultOptions& it) {
                     return session.jobs().GetResult(session.call, flags.id, it, &report);
                   }));
  ResultFiles files(/*sync=*/true);
  RETURN_IF_ERROR(flags.deletes ? WithContext(SaveForDeletion(result, flags, files),
                                              "the result was not deleted")
                                : Save(result, flags, files));
  Show(result, report, common, flags, files);
  if (!flags.deletes || !std::cout.flush()) return absl::OkStatus();
  // The time that saving took was no wait for the server.
  return session.jobs().Delete(internal::Call(common.timeout, StopOnInterrupt()), flags.id);
}

absl::Status CancelJob(const CommonFlags& common, const JobFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  const internal::JobClient jobs = session.jobs();
  ASSIGN_OR_RETURN(const v1::Job job, jobs.Get(session.call, flags.id));
  const JobInfo before = internal::ToJobInfo(job);
  RETURN_IF_ERROR(flags.deletes ? jobs.Delete(session.call, flags.id)
                                : jobs.Cancel(session.call, flags.id));
  const char* kept = before.active() ? "cancelled" : before.state.c_str();
  const std::string state = flags.deletes ? "deleted" : kept;
  if (common.json) {
    std::cout << Dump({{"id", flags.id}, {"state", state}}) << '\n';
  } else {
    std::cout << "Job " << Printable(flags.id)
              << (flags.deletes || before.active() ? " is " : " had already ended: ") << state
              << ".\n";
  }
  return absl::OkStatus();
}

absl::Status PlanGraph(const CommonFlags& common, const JobFlags& flags) {
  ASSIGN_OR_RETURN(const LoadedJob loaded, LoadJob(common, flags, /*for_plan=*/true));
  const Session& session = loaded.session;
  v1::Report report;
  const absl::StatusOr<Plan> plan = session.runs().Plan(session.call, loaded.graph, loaded.inputs,
                                                        Options(common, flags), &report);
  if (!plan.ok()) return Advise(plan.status(), flags);
  for (const std::string& warning : plan->warnings) Say("warning", warning);
  if (common.json) {
    std::cout << PlanJson(*plan, report, loaded.graph.output_names()) << '\n';
  } else if (flags.dot) {
    PrintDot(plan->dot);
  } else {
    PrintPlan(*plan, loaded.graph.output_names(), flags.detail);
  }
  return absl::OkStatus();
}

void AddJobFlags(Command command, JobFlags& flags) {
  command
      .Text("FILE", "", flags.file,
            "A graph in JSON, a model whose name ends in .onnx, or a named model as NAME[:VERSION]")
      .Required();
  AddInputFlag(command, flags.inputs);
  command.Text("--device", "HINT", flags.device, "The device hint for nodes that have none");
  command.Switch("--soft", flags.soft, "Move a node whose pin cannot be met, instead of failing");
  command
      .Text("--precision", "strict|fast", flags.precision,
            "fast allows TF32 and reordered products (default: strict)")
      .OneOf({"strict", "fast"});
  command.Switch("--unfused", flags.unfused, "Run each node by itself, to find a fault");
  const Flag split =
      command.Switch("--split", flags.split, "Run a model op by op, on one device or several");
  command.Switch("--whole", flags.whole, "Run a model whole, in ONNX Runtime").Excludes(split);
  command.Switch("--detail", flags.detail, "Show each node and copy, however large the graph is");
}

absl::Status ParsePriority(const std::string& text, int32_t& priority) {
  if (absl::SimpleAtoi(text, &priority) && priority >= -10 && priority <= 10)
    return absl::OkStatus();
  return absl::InvalidArgumentError(Quote(text) + " is not a whole number from -10 to 10");
}

void AddResultFlags(Command command, JobFlags& flags) {
  command.Text("--output-dir", "DIR", flags.output_dir, "Save each output as DIR/NAME.npy")
      .NotEmpty();
  command.Switch("--log-placement", flags.log_placement, "Show where each node ran, and why");
  command.Text("--trace", "FILE", flags.trace_file, "Write a timeline that Perfetto opens")
      .NotEmpty();
}

void AddRunFlags(Command command, JobFlags& flags) {
  AddJobFlags(command, flags);
  command.Parsed(
      "--priority", "N",
      [&flags](const std::string& text) { return ParsePriority(text, flags.priority); },
      "From -10 to 10; higher goes first (default: 0)");
  const Flag repeat =
      command.Count("--repeat", flags.repeat, "Run the graph up to N times on the server");
  command
      .Pairs("--carry", "OUTPUT=INPUT", flags.carry,
             "Make an output the next iteration's input; give it once for each")
      .Needs(repeat);
  const auto set_until = [&flags](const std::string& output) {
    flags.until = output;
    return absl::OkStatus();
  };
  command.Parsed("--until", "OUTPUT", set_until, "Stop once this output is true, or not zero")
      .Needs(repeat);
}

}  // namespace

void AddJobCommands(Command program) {
  auto& flags = program.Keep<JobFlags>();
  const auto add = [&](const char* name, const char* description, auto* action) {
    return program.Add(name, description, [&flags, action](const CommonFlags& common) {
      return action(common, flags);
    });
  };
  const Command run = add("run", "Run a graph file, an ONNX file or a named model", RunGraph);
  AddRunFlags(run, flags);
  AddResultFlags(run, flags);

  const Command plan = add("plan", "Show placement, time and memory, without running", PlanGraph);
  AddJobFlags(plan, flags);
  plan.Switch("--dot", flags.dot, "Print the graph for Graphviz, coloured by device");

  const Command submit = add("submit", "Start a detached job, and print its id", SubmitGraph);
  AddRunFlags(submit, flags);
  submit.Switch("--trace", flags.trace, "Record a timeline, for `result --trace`");
  submit.Text("--request-id", "TEXT", flags.request_id, "Make no second job for the same text")
      .NotEmpty();

  const Command result = add("result", "Wait for a detached job, and give its result", FetchResult);
  result.Text("ID", "", flags.id, "What `submit` printed").Required();
  AddResultFlags(result, flags);
  result.Switch("--delete", flags.deletes,
                "Delete it from the server once --output-dir has it on disk");

  const Command cancel = add("cancel", "Stop a job", CancelJob);
  cancel.Text("ID", "", flags.id, "As `submit` or `jobs` prints it").Required();
  cancel.Switch("--delete", flags.deletes, "Also delete it, with any result");
}

}  // namespace gpuyard::cli
