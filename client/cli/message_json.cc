#include "client/cli/message_json.h"

#include <google/protobuf/duration.pb.h>

#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "client/cpp/messages.h"
#include "client/cpp/timestamps.h"

namespace gpuyard::cli {
namespace {

namespace pb = google::protobuf;

// `index` counts only if the field is repeated.
Json EntryJson(const pb::Message& message, const pb::FieldDescriptor& field, int index) {
  using Fields = pb::Reflection;
  const auto get = [&](auto one, auto repeated) -> decltype(auto) {
    const Fields& fields = *message.GetReflection();
    return field.is_repeated() ? (fields.*repeated)(message, &field, index)
                               : (fields.*one)(message, &field);
  };
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return get(&Fields::GetBool, &Fields::GetRepeatedBool);
    case pb::FieldDescriptor::CPPTYPE_INT32:
      return get(&Fields::GetInt32, &Fields::GetRepeatedInt32);
    case pb::FieldDescriptor::CPPTYPE_INT64:
      return get(&Fields::GetInt64, &Fields::GetRepeatedInt64);
    case pb::FieldDescriptor::CPPTYPE_UINT32:
      return get(&Fields::GetUInt32, &Fields::GetRepeatedUInt32);
    case pb::FieldDescriptor::CPPTYPE_UINT64:
      return get(&Fields::GetUInt64, &Fields::GetRepeatedUInt64);
    case pb::FieldDescriptor::CPPTYPE_FLOAT:
      return get(&Fields::GetFloat, &Fields::GetRepeatedFloat);
    case pb::FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&Fields::GetDouble, &Fields::GetRepeatedDouble);
    case pb::FieldDescriptor::CPPTYPE_ENUM:
      return get(&Fields::GetEnum, &Fields::GetRepeatedEnum)->name();
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return get(&Fields::GetString, &Fields::GetRepeatedString);
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  const Fields& fields = *message.GetReflection();
  return MessageJson(field.is_repeated() ? fields.GetRepeatedMessage(message, &field, index)
                                         : fields.GetMessage(message, &field));
}

Json FieldJson(const pb::Message& message, const pb::FieldDescriptor& field) {
  const pb::Reflection& fields = *message.GetReflection();
  if (field.has_presence() && !fields.HasField(message, &field)) return nullptr;
  if (!field.is_repeated()) return EntryJson(message, field, 0);
  Json list = Json::array();
  for (int i = 0; i < fields.FieldSize(message, &field); ++i) {
    list.push_back(EntryJson(message, field, i));
  }
  return list;
}

// Where a message needs another way to say that a value is unknown, JSON has null.
void UseNulls(const pb::Message& message, Json& json) {
  if (const auto* device = pb::DynamicCastMessage<v1::Device>(&message)) {
    if (device->last_xid() == 0) json["last_xid"] = nullptr;
    if (!device->processes_known()) json["processes"] = nullptr;
    json.erase("processes_known");
    if (!device->throttle_causes_known()) json["throttle_causes"] = nullptr;
    json.erase("throttle_causes_known");
  } else if (const auto* port = pb::DynamicCastMessage<v1::ModelPort>(&message)) {
    if (port->any_shape()) json["shape"] = nullptr;
    json.erase("any_shape");
  }
}

}  // namespace

Json MessageJson(const pb::Message& message) {
  if (const auto* time = pb::DynamicCastMessage<pb::Timestamp>(&message)) {
    return TimeJson(internal::ToTime(*time));
  }
  if (const auto* duration = pb::DynamicCastMessage<pb::Duration>(&message)) {
    return internal::ToSeconds(*duration).count();
  }
  Json json = Json::object();
  const pb::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& field = *type.field(i);
    const bool is_duration = field.message_type() == pb::Duration::descriptor();
    json[std::string(field.name()) + (is_duration ? "_seconds" : "")] = FieldJson(message, field);
  }
  UseNulls(message, json);
  if (&type == v1::Lease::descriptor()) json.erase("key");
  return json;
}

Json GrantJson(const Lease& lease) {
  Json json = MessageJson(internal::Access::State(lease)->latest());
  json["key"] = lease.key();
  for (const std::string& variable : lease.environment()) {
    const size_t split = variable.find('=');
    json["environment"][variable.substr(0, split)] = variable.substr(split + 1);
  }
  return json;
}

}  // namespace gpuyard::cli
