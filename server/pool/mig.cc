#include "server/pool/mig.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <future>
#include <map>
#include <set>

#include "server/pool/prober.h"

namespace gpuyard::server {
namespace {

ProbeReport ProbeMask(const std::filesystem::path& worker_program, const std::string& mask) {
  absl::StatusOr<ProbeReport> report = Probe(worker_program, mask);
  if (report.ok()) return *std::move(report);
  return {.cuda_error = std::string(report.status().message())};
}

ProbedGpu DescribeInstance(const ListedCard& card, const ListedCard::Instance& instance,
                           ProbeReport report) {
  ProbedGpu gpu{.model = "MIG instance",
                .fault = absl::StrCat("CUDA cannot open it: ", report.cuda_error),
                .fault_reason = report.cuda_error_reason};
  if (!report.gpus.empty()) gpu = std::move(report.gpus[0]);
  gpu.uuid = instance.uuid;
  gpu.parent_uuid = card.uuid;
  const int64_t sharers = std::ranges::count(card.instances, instance.gpu_instance,
                                             &ListedCard::Instance::gpu_instance);
  gpu.shares_memory = sharers > 1;
  gpu.memory_bytes /= sharers;
  return gpu;
}

}  // namespace

std::vector<ProbedGpu> ProbeWithInstances(const std::filesystem::path& worker_program,
                                          std::span<const ListedCard> cards) {
  std::vector<std::string> whole_uuids;
  std::map<std::string, std::future<ProbeReport>> reports;
  for (const ListedCard& card : cards) {
    if (!card.mig_enabled) whole_uuids.push_back(card.uuid);
    for (const ListedCard::Instance& instance : card.instances) {
      reports[instance.uuid] =
          std::async(std::launch::async, ProbeMask, worker_program, instance.uuid);
    }
  }
  // Together, so that each learns its peers.
  const std::vector<ProbedGpu> whole =
      whole_uuids.empty() ? std::vector<ProbedGpu>()
                          : ProbeMask(worker_program, absl::StrJoin(whole_uuids, ",")).gpus;
  std::vector<ProbedGpu> gpus;
  for (const ListedCard& card : cards) {
    const auto found = std::ranges::find(whole, card.uuid, &ProbedGpu::uuid);
    if (found != whole.end()) gpus.push_back(*found);
    for (const ListedCard::Instance& instance : card.instances) {
      gpus.push_back(DescribeInstance(card, instance, reports[instance.uuid].get()));
    }
  }
  return gpus;
}

Selection SelectWithInstances(std::string_view mask, std::span<const ListedCard> cards,
                              std::span<const ProbedGpu> gpus) {
  std::vector<std::string> names;
  std::map<std::string, std::string> older_names;
  for (const ListedCard& card : cards) names.push_back(card.uuid);
  for (const ListedCard& card : cards) {
    for (const ListedCard::Instance& it : card.instances) {
      names.push_back(it.uuid);
      older_names[absl::StrCat("MIG-", card.uuid, "/", it.gpu_instance, "/", it.compute_instance)] =
          it.uuid;
    }
  }
  const Selection named = SelectGpus(absl::StrReplaceAll(mask, older_names), names, cards.size());
  Selection selection{.problem = named.problem};
  for (const size_t name : named.chosen) {
    for (size_t i = 0; i < gpus.size(); ++i) {
      const bool fits = gpus[i].uuid == names[name] || gpus[i].parent_uuid == names[name];
      if (fits && std::ranges::count(selection.chosen, i) == 0) selection.chosen.push_back(i);
    }
  }
  return selection;
}

std::vector<std::string> ExpandDividedCards(std::span<const std::string> entries,
                                            std::span<const ProbedGpu> gpus) {
  std::vector<std::string> expanded;
  for (const std::string& entry : entries) {
    std::set<std::string> cards;
    std::vector<std::string> uuids;
    for (const ProbedGpu& gpu : gpus) {
      const std::string& card = gpu.parent_uuid.empty() ? gpu.uuid : gpu.parent_uuid;
      if (!absl::StartsWithIgnoreCase(card, entry)) continue;
      cards.insert(card);
      uuids.push_back(gpu.uuid);
    }
    if (cards.size() != 1 || cards.contains(uuids[0])) uuids = {entry};
    expanded.insert(expanded.end(), uuids.begin(), uuids.end());
  }
  return expanded;
}

}  // namespace gpuyard::server
