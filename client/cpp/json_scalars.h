// Sets a message's fields from JSON's strings, numbers and booleans, as protobuf's JSON form
// spells them.
#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/struct.pb.h>

namespace gpuyard::internal {

// Appends `value` if the field is repeated. Null stands for the field's default. Gives false if the
// value is of the wrong kind.
bool SetScalar(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
               const google::protobuf::Value& value);

// What the field takes, such as "an integer".
const char* KindText(const google::protobuf::FieldDescriptor& field);

}  // namespace gpuyard::internal
