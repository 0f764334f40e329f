// gpuyard tensors, and gpuyard tensors free

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "client/cli/commands.h"
#include "client/cli/json_output.h"
#include "client/cli/session.h"
#include "client/cpp/residents.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

void PrintTable(const std::vector<ResidentTensor>& tensors, const std::set<std::string>& emulated) {
  internal::Table table({"ID", "NAME", "TYPE", "SIZE", "DEVICE", "EXPIRES IN"});
  for (const ResidentTensor& tensor : tensors) {
    table.AddRow({tensor.id(), tensor.name(), TypeText(tensor.type()),
                  BytesText(ByteSize(tensor.type())),
                  tensor.device() + (emulated.contains(tensor.device()) ? " (emulated)" : ""),
                  internal::SpanText(tensor.expire_time() - std::chrono::system_clock::now())});
  }
  std::cout << (tensors.empty() ? "You have no resident tensors.\n" : "") << table;
}

absl::Status ListTensors(const CommonFlags& common) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const std::vector<ResidentTensor> tensors, session.tensors().List(session.call));
  ASSIGN_OR_RETURN(const auto gpus, session.devices().List(session.call, "GPU"));
  std::set<std::string> emulated;
  for (const v1::Device& gpu : gpus.message.devices()) {
    if (gpu.emulated()) emulated.insert(gpu.name());
  }
  if (common.json) {
    std::cout << TensorsJson(tensors, emulated) << '\n';
  } else {
    PrintTable(tensors, emulated);
  }
  return absl::OkStatus();
}

absl::Status FreeTensors(const CommonFlags& common, const std::vector<std::string>& names_or_ids) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const std::vector<ResidentTensor> tensors, session.tensors().List(session.call));
  // All are found before any is freed, so that a slip frees nothing.
  std::map<std::string, ResidentTensor> chosen;
  for (const std::string& wanted : names_or_ids) {
    auto found = std::ranges::find(tensors, wanted, &ResidentTensor::id);
    if (found == tensors.end() && !wanted.empty()) {
      found = std::ranges::find(tensors, wanted, &ResidentTensor::name);
      // Two nodes of a cluster may have the name, and the lookup then gives both ids.
      if (std::ranges::count(tensors, wanted, &ResidentTensor::name) > 1) {
        RETURN_IF_ERROR(session.tensors().Find(session.call, wanted).status());
      }
    }
    if (found == tensors.end()) {
      return MakeError(absl::StatusCode::kNotFound, "TENSOR_NOT_FOUND",
                       absl::StrCat("you have no tensor with the name or id ", Quote(wanted),
                                    ", so nothing was freed; `gpuyard tensors` lists them"),
                       {{"tensor", wanted}});
    }
    chosen.emplace(found->id(), *found);
  }
  std::vector<std::string> freed;
  for (const auto& [id, tensor] : chosen) {
    RETURN_IF_ERROR(internal::FreeResident(tensor, session.call));
    freed.push_back(id);
    if (common.json) continue;
    std::cout << "Freed " << internal::Printable(tensor.name().empty() ? id : tensor.name()) << " ("
              << BytesText(ByteSize(tensor.type())) << ").\n";
  }
  if (common.json) std::cout << FreedJson(freed) << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddTensorCommands(Command program) {
  auto& names = program.Keep<std::vector<std::string>>();
  const Command tensors = program.Add("tensors", "List or free your resident tensors", ListTensors);
  tensors.Add("list", "List them, which is the default", ListTensors);
  tensors
      .Add("free", "Free them now",
           [&names](const CommonFlags& common) { return FreeTensors(common, names); })
      .List("TENSOR", "", names, "A name or an id")
      .Required();
}

}  // namespace gpuyard::cli
