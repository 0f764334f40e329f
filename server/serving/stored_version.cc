#include "server/serving/stored_version.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/service/from_proto.h"
#include "server/serving/describe.h"
#include "server/serving/served_graphs.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

void WriteAttribute(const Attribute& attribute, google::protobuf::Value& value) {
  if (const auto* flag = std::get_if<bool>(&attribute.value)) return value.set_bool_value(*flag);
  if (const auto* real = std::get_if<double>(&attribute.value))
    return value.set_number_value(*real);
  if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    return value.set_string_value(*text);
  }
  const auto* list = std::get_if<Attribute::List>(&attribute.value);
  if (list == nullptr) return value.set_null_value(google::protobuf::NULL_VALUE);
  google::protobuf::ListValue& items = *value.mutable_list_value();
  for (const Attribute& item : *list) WriteAttribute(item, *items.add_values());
}

v1::Graph MessageOf(const Graph& graph) {
  v1::Graph message;
  for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const NodeDefinition written = PlacedDefinitionOf(graph, i);
    v1::Node& node = *message.add_nodes();
    node.set_name(written.name);
    node.set_op(written.op);
    node.mutable_inputs()->Add(written.inputs.begin(), written.inputs.end());
    node.set_device(written.device);
    node.mutable_colocate_with()->Add(written.colocate_with.begin(), written.colocate_with.end());
    for (const auto& [name, attribute] : written.attributes) {
      WriteAttribute(attribute, (*node.mutable_attributes()->mutable_fields())[name]);
    }
    if (!written.value.has_value()) continue;
    const Tensor& value = *written.value;
    node.mutable_value()->set_dtype(DTypeName(value.dtype()));
    node.mutable_value()->mutable_shape()->Add(value.shape().begin(), value.shape().end());
    node.mutable_value()->set_data(std::string_view(
        reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()));
  }
  for (const Output& output : graph.outputs) message.add_outputs(output.name);
  return message;
}

absl::Status VersionDamaged(const std::filesystem::path& path) {
  return MakeError(absl::StatusCode::kDataLoss, "MODEL_DAMAGED",
                   absl::StrCat(path.string(),
                                " on the server is missing or damaged; publish the "
                                "model again, or roll back to another version"));
}

}  // namespace

absl::StatusOr<StoredNames> LoadNames(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<Row> names,
                   database.Query({"SELECT owner, name, shared, reserved, keep_loaded, "
                                   "current_version, last_version FROM named_models"}));
  ASSIGN_OR_RETURN(
      const std::vector<Row> versions,
      database.Query(
          {"SELECT id, owner, name, version, publish_time, request_id, "
           "fingerprint, models, disk_bytes, row_proof, row_reason FROM model_versions"}));
  StoredNames stored;
  for (const Row& row : names) {
    stored.names.push_back({row.Text(0), row.Text(1), row.Integer(2) != 0, row.Integer(3) != 0,
                            row.Integer(4) != 0, row.Integer(5), row.Integer(6)});
  }
  for (const Row& row : versions) {
    stored.versions.push_back({row.Text(0), row.Text(1), row.Text(2), row.Integer(3),
                               row.Time(4).value_or(WallTime()), row.Text(5), row.Text(6),
                               absl::StrSplit(row.Text(7), ',', absl::SkipEmpty()), row.Integer(8),
                               static_cast<RowProof>(row.Integer(9)), row.Text(10)});
  }
  return stored;
}

Statement SaveName(const NamedModel& model) {
  return {"INSERT OR REPLACE INTO named_models VALUES (?, ?, ?, ?, ?, ?, ?)",
          {model.owner, model.name, int64_t{model.shared}, int64_t{model.reserved},
           int64_t{model.keep_loaded}, model.current, model.last_version}};
}

Statement ForgetName(const NamedModel& model) {
  return {"DELETE FROM named_models WHERE owner = ? AND name = ?", {model.owner, model.name}};
}

Statement SaveVersion(const StoredVersion& version) {
  return {
      "INSERT INTO model_versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {version.id, version.owner, version.name, version.version, TimeValue(version.publish_time),
       version.request_id, version.fingerprint, absl::StrJoin(version.models, ","),
       version.disk_bytes, static_cast<int64_t>(version.row_proof), version.row_reason}};
}

Statement ForgetVersion(const std::string& id) {
  return {"DELETE FROM model_versions WHERE id = ?", {id}};
}

absl::Status VersionFiles::WriteModels(
    const std::string& id, std::span<const std::shared_ptr<const ModelContent>> contents) const {
  for (size_t i = 0; i < contents.size(); ++i) {
    RETURN_IF_ERROR(StoreModel(*contents[i], {}, ModelPath(id, i)));
  }
  return absl::OkStatus();
}

absl::Status VersionFiles::WriteGraph(const ServedModel& version) const {
  const std::string body = MessageOf(*version.body).SerializeAsString();
  v1::ModelVersion description;
  WriteVersion(version, description);
  ASSIGN_OR_RETURN(BundleWriter writer,
                   BundleWriter::Create(GraphPath(version.id), std::ssize(body)));
  RETURN_IF_ERROR(writer.Append(body));
  return writer.Commit(description.SerializeAsString()).status();
}

absl::StatusOr<std::shared_ptr<ServedModel>> VersionFiles::Read(const StoredVersion& stored) {
  const std::filesystem::path path = GraphPath(stored.id);
  absl::StatusOr<BundleReader> reader = BundleReader::Open(path);
  if (!reader.ok())
    return absl::IsDataLoss(reader.status()) ? VersionDamaged(path) : reader.status();
  std::string bytes(reader->bytes_left(), '\0');
  v1::Graph body;
  v1::ModelVersion description;
  if (!reader->Read(std::as_writable_bytes(std::span(bytes))).ok() ||
      !body.ParseFromString(bytes) || !description.ParseFromString(reader->TakeMessage())) {
    return VersionDamaged(path);
  }
  auto version = std::make_shared<ServedModel>(
      ServedModel{.id = stored.id,
                  .name = stored.name,
                  .version = stored.version,
                  .owner = stored.owner,
                  .publish_time = stored.publish_time,
                  .size_bytes = description.size_bytes(),
                  .inputs = ReadPorts(description.inputs()),
                  .outputs = ReadPorts(description.outputs()),
                  .device = description.device(),
                  .max_batch_size = description.max_batch_size(),
                  .readers = ReadersOf(stored),
                  .dynamically_quantized = description.dynamically_quantized(),
                  .row_proof = stored.row_proof,
                  .row_reason = stored.row_reason});
  ASSIGN_OR_RETURN(version->batching, ParseBatching(description.batching()));
  ASSIGN_OR_RETURN(GraphDefinition definition, ReadGraph(body));
  ASSIGN_OR_RETURN(version->body, CheckGraph(std::move(definition), "body:" + stored.id));
  RETURN_IF_ERROR(AddCallGraph(*version));
  return version;
}

std::vector<ModelReader> VersionFiles::ReadersOf(const StoredVersion& stored) {
  std::vector<ModelReader> readers;
  readers.reserve(stored.models.size());
  for (const std::string& id : stored.models) {
    const std::filesystem::path path = ModelPath(stored.id, readers.size());
    readers.emplace_back([this, id, path](const std::string& owner, const OnModel& on_model) {
      restorer_.Restore(owner, id, path, [=, this](const absl::Status& status) {
        if (!status.ok()) return on_model(absl::IsDataLoss(status) ? VersionDamaged(path) : status);
        const absl::StatusOr<ModelRef> model = models_.Find(owner, id);
        on_model(model.ok() ? model : VersionDamaged(path));
      });
    });
  }
  return readers;
}

void VersionFiles::Remove(const StoredVersion& stored) const {
  std::error_code ignored;
  std::filesystem::remove(GraphPath(stored.id), ignored);
  for (size_t i = 0; i < stored.models.size(); ++i) {
    std::filesystem::remove(ModelPath(stored.id, i), ignored);
  }
}

void VersionFiles::RemoveAllBut(std::span<const StoredVersion> versions) const {
  std::set<std::string> ids;
  for (const StoredVersion& version : versions) ids.insert(version.id);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    // A state folder may be shared with other things, so only names like ours are touched.
    const std::string id = entry.path().stem();
    if (entry.is_regular_file(ignored) && id.size() == 2 * kVersionIdBytes && !ids.contains(id) &&
        id.find_first_not_of("0123456789abcdef") == std::string::npos) {
      std::filesystem::remove(entry.path(), ignored);
    }
  }
}

std::filesystem::path VersionFiles::ModelPath(const std::string& id, size_t place) const {
  return folder_ / absl::StrCat(id, ".", place);
}

std::filesystem::path VersionFiles::GraphPath(const std::string& id) const {
  return folder_ / (id + ".graph");
}

}  // namespace gpuyard::server
