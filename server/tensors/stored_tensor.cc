#include "server/tensors/stored_tensor.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

const std::string& LastingName(const DeviceModel& device) {
  return device.uuid.empty() ? device.name : device.uuid;
}

std::optional<TensorType> ParseType(const std::string& dtype, const std::string& shape) {
  const absl::StatusOr<DType> parsed = ParseDType(dtype);
  if (!parsed.ok()) return std::nullopt;
  TensorType type{.dtype = *parsed};
  for (const std::string_view size : absl::StrSplit(shape, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &type.shape.emplace_back())) return std::nullopt;
  }
  return ValidateType(type).ok() ? std::optional(type) : std::nullopt;
}

}  // namespace

StoredTensor ToStored(const Resident& tensor, const Machine& machine, Clock::time_point now) {
  StoredTensor stored{tensor, LastingName(machine.devices[tensor.home]),
                      std::chrono::system_clock::now() + (tensor.expiry - now)};
  stored.tensor.block = nullptr;
  return stored;
}

Resident FromStored(StoredTensor stored, const Machine& machine, Clock::time_point now) {
  Resident tensor = std::move(stored.tensor);
  const auto device = std::ranges::find(machine.devices, stored.device, LastingName);
  tensor.home = device == machine.devices.end()
                    ? machine.first_cpu()
                    : static_cast<int32_t>(device - machine.devices.begin());
  tensor.device = tensor.home;
  tensor.last_used = now;
  tensor.expiry = now + (stored.expire_time - std::chrono::system_clock::now());
  tensor.stored = true;
  return tensor;
}

absl::StatusOr<std::vector<StoredTensor>> LoadTensors(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows,
                   database.Query({"SELECT id, owner, name, dtype, shape, device, expire_time, "
                                   "request_id, keep_index, fingerprint, digest FROM tensors"}));
  std::vector<StoredTensor> tensors;
  tensors.reserve(rows.size());
  for (const Row& row : rows) {
    const std::optional<TensorType> type = ParseType(row.Text(3), row.Text(4));
    if (!type.has_value()) {
      return absl::DataLossError(
          absl::StrCat("the database's row for the tensor ", row.Text(0), " is damaged"));
    }
    tensors.push_back({.tensor = {.id = row.Text(0),
                                  .owner = row.Text(1),
                                  .name = row.Text(2),
                                  .origin = {row.Text(7), static_cast<int32_t>(row.Integer(8))},
                                  .fingerprint = row.Text(9),
                                  .digest = row.Text(10),
                                  .type = *type},
                       .device = row.Text(5),
                       .expire_time = row.Time(6).value_or(WallTime())});
  }
  return tensors;
}

Statement SaveTensor(const StoredTensor& stored) {
  const Resident& tensor = stored.tensor;
  return {"INSERT OR REPLACE INTO tensors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
          {tensor.id, tensor.owner, tensor.name, std::string(DTypeName(tensor.type.dtype)),
           absl::StrJoin(tensor.type.shape, ","), stored.device, TimeValue(stored.expire_time),
           tensor.origin.request_id, int64_t{tensor.origin.keep_index}, tensor.fingerprint,
           tensor.digest}};
}

Statement ForgetTensor(const std::string& id) { return {"DELETE FROM tensors WHERE id = ?", {id}}; }

}  // namespace gpuyard::server
