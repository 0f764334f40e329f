#include "server/costs/cost_files.h"

#include <absl/strings/str_cat.h>

#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/replace_file.h"
#include "server/base/digest.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

using nlohmann::json;

// Raise it when a kind of work, a nominal time or an estimate changes its meaning.
constexpr int kCostsVersion = 2;
constexpr uintmax_t kMostCostFileBytes = 1 << 20;

double NumberWithin(const json& value, double least, double most) {
  const auto number = value.get<double>();
  if (number < least || number > most) throw std::out_of_range("a stored cost");
  return number;
}

FactorFilter::Belief ReadBelief(const json& pair) {
  return {NumberWithin(pair.at(0), -30, 30), NumberWithin(pair.at(1), 0, 1000)};
}

// Throws if anything is amiss.
StoredCosts CostsFromJson(const json& file) {
  NumberWithin(file.at("version"), kCostsVersion, kCostsVersion);
  StoredCosts costs{file.at("model").get<std::string>(),
                    static_cast<int64_t>(NumberWithin(file.at("stages"), 0, 1e18))};
  if (file.contains("calibration")) {
    Calibration calibration;
    for (const auto& [name, rate] : kRates) {
      calibration.*rate = NumberWithin(file.at("calibration").at(name), 1e3, 1e20);
    }
    costs.calibration = calibration;
  }
  const json& factors = file.at("log_factors");
  for (int32_t index = 0; index < FactorKey::kCount; ++index) {
    const auto belief = factors.find(FactorKey::At(index).Name());
    if (belief != factors.end()) costs.beliefs[index] = ReadBelief(*belief);
  }
  for (const auto& scale : file.at("scales").items()) {
    costs.scales[scale.key()] = NumberWithin(scale.value(), 1e-4, 1e4);
  }
  return costs;
}

json CostsToJson(const StoredCosts& costs) {
  json file = {{"version", kCostsVersion},
               {"model", costs.model},
               {"stages", costs.stages},
               {"log_factors", json::object()},
               {"scales", costs.scales}};
  if (costs.calibration.has_value()) {
    for (const auto& [name, rate] : kRates) file["calibration"][name] = *costs.calibration.*rate;
  }
  for (const auto& [index, belief] : costs.beliefs) {
    file["log_factors"][FactorKey::At(index).Name()] = {belief.log, belief.variance};
  }
  return file;
}

// It is not synced: a file that a crash leaves empty is only a miss.
bool WriteCostFile(const std::filesystem::path& file, const std::string& text) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  return ReplaceFile(file, {text, "\n"}).ok();
}

}  // namespace

struct CostFiles::Outbox {
  void Drain() {
    std::unique_lock lock(mutex);
    while (!files.empty()) {
      const auto next = files.extract(files.begin());
      lock.unlock();
      const std::string text =
          CostsToJson(next.mapped()).dump(-1, ' ', false, json::error_handler_t::replace);
      if (!WriteCostFile(next.key(), text) && !std::exchange(warned, true)) {
        LogWarning(absl::StrCat("cannot write ", next.key().string(),
                                ", so costs will be measured again after a restart"));
      }
      lock.lock();
    }
    draining = false;
  }

  std::mutex mutex;
  std::map<std::filesystem::path, StoredCosts> files;
  bool draining = false;
  bool warned = false;  // Only the thread that drains uses it.
};

CostFiles::CostFiles(Executor& executor, std::filesystem::path folder)
    : executor_(executor), folder_(std::move(folder)), outbox_(std::make_shared<Outbox>()) {}

std::optional<StoredCosts> CostFiles::Read(const std::string& name) const try {
  const std::filesystem::path file = folder_ / (name + ".json");
  if (folder_.empty() || std::filesystem::file_size(file) > kMostCostFileBytes) return std::nullopt;
  return CostsFromJson(json::parse(std::ifstream(file)));
} catch (const std::exception&) {
  return std::nullopt;
}

void CostFiles::Write(const std::string& name, StoredCosts costs) {
  if (folder_.empty()) return;
  std::unique_lock lock(outbox_->mutex);
  outbox_->files.insert_or_assign(folder_ / (name + ".json"), std::move(costs));
  if (std::exchange(outbox_->draining, true)) return;
  lock.unlock();
  executor_.Offload([outbox = outbox_] { outbox->Drain(); });
}

}  // namespace gpuyard::server
