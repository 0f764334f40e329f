// Converts a tensor's elements between JSON and the protocol's binary form.
#pragma once

#include "server/api/http/json_reader.h"
#include "server/serving/inference/request.h"

namespace gpuyard::server {

// Reads an array, flat or nested, into `bytes`. Returns the number of elements.
int64_t ReadJsonElements(JsonReader& json, Datatype datatype, std::string& bytes);

// Appends a flat array.
void WriteJsonElements(const InferTensor& tensor, std::string& out);
void WriteJsonString(std::string_view text, std::string& out);

}  // namespace gpuyard::server
