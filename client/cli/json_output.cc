#include "client/cli/json_output.h"

#include <absl/functional/function_ref.h>

#include <cmath>

#include "client/cli/message_json.h"
#include "client/cpp/elements.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr int64_t kMaxListedValues = 1024;

// What a JSON number cannot hold is a string, as in graph files.
Json ElementJson(const internal::Element& element) {
  if (const bool* truth = std::get_if<bool>(&element)) return *truth;
  const double number = std::visit([](auto value) { return static_cast<double>(value); }, element);
  if (const int64_t* integer = std::get_if<int64_t>(&element)) {
    return std::abs(number) < 0x1p53 ? Json(*integer) : Json(std::to_string(*integer));
  }
  if (const uint64_t* integer = std::get_if<uint64_t>(&element)) {
    return number < 0x1p53 ? Json(*integer) : Json(std::to_string(*integer));
  }
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
}

// `element` takes a row-major index.
Json ValueJson(const Shape& shape, absl::FunctionRef<Json(int64_t)> element, size_t axis = 0,
               int64_t index = 0) {
  if (axis == shape.size()) return element(index);
  const int64_t size = shape[axis];
  Json list = Json::array();
  for (int64_t i = 0; i < size; ++i)
    list.push_back(ValueJson(shape, element, axis + 1, index * size + i));
  return list;
}

Json TypeJson(const std::string& name, const TensorType& type) {
  return {{"name", name}, {"dtype", DTypeName(type.dtype)}, {"shape", type.shape}};
}

Json StringTypeJson(const std::string& name, const Shape& shape) {
  return {{"name", name}, {"dtype", "string"}, {"shape", shape}};
}

Json OutputJson(const Result& result, const std::string& name,
                const std::map<std::string, std::string>& files) {
  const auto complete = [&](Json output, const Shape& shape,
                            absl::FunctionRef<Json(int64_t)> element) {
    if (files.contains(name)) output["file"] = files.at(name);
    if (internal::CountLeaves(shape) <= kMaxListedValues)
      output["value"] = ValueJson(shape, element);
    return output;
  };
  if (result.strings.contains(name)) {
    const StringTensor& strings = result.strings.at(name);
    return complete(StringTypeJson(name, strings.shape), strings.shape,
                    [&](int64_t index) { return Json(strings.values[index]); });
  }
  const Tensor& tensor = result.outputs.at(name);
  return complete(TypeJson(name, tensor.type()), tensor.shape(),
                  [&](int64_t index) { return ElementJson(internal::ElementAt(tensor, index)); });
}

Json ReportJson(Json outputs, const v1::Report& report) {
  Json json = {{"outputs", std::move(outputs)}};
  json.update(MessageJson(report));
  json.erase("summarized");
  return json;
}

}  // namespace

std::string ResultJson(const Result& result, const v1::Report& report,
                       const std::map<std::string, std::string>& files) {
  Json outputs = Json::array();
  for (const std::string& name : result.output_names) {
    outputs.push_back(OutputJson(result, name, files));
  }
  Json json = ReportJson(std::move(outputs), report);
  json["job_id"] = result.job_id;
  json["task"] = result.task;
  json["wait_seconds"] = result.wait_seconds;
  json["run_seconds"] = result.run_seconds;
  json["iterations"] = result.iterations;
  return Dump(json);
}

std::string PlanJson(const Plan& plan, const v1::Report& report,
                     const std::vector<std::string>& names) {
  Json outputs = Json::array();
  for (const std::string& name : names) {
    outputs.push_back(plan.strings.contains(name) ? StringTypeJson(name, plan.strings.at(name))
                                                  : TypeJson(name, plan.outputs.at(name)));
  }
  Json json = ReportJson(std::move(outputs), report);
  if (!plan.dot.empty()) json["dot"] = plan.dot;
  return Dump(json);
}

std::string TensorsJson(const std::vector<ResidentTensor>& tensors,
                        const std::set<std::string>& emulated_devices) {
  Json list = Json::array();
  for (const ResidentTensor& tensor : tensors) {
    Json entry = TypeJson(tensor.name(), tensor.type());
    entry["id"] = tensor.id();
    entry["device"] = tensor.device();
    entry["emulated"] = emulated_devices.contains(tensor.device());
    entry["size_bytes"] = ByteSize(tensor.type());
    entry["owner"] = tensor.owner();
    entry["expire_time"] = TimeJson(tensor.expire_time());
    list.push_back(std::move(entry));
  }
  return Dump({{"tensors", std::move(list)}});
}

std::string FreedJson(const std::vector<std::string>& ids) { return Dump({{"freed", ids}}); }

std::string ErrorJson(const absl::Status& error) {
  return Dump({{"error",
                {{"code", absl::StatusCodeToString(error.code())},
                 {"reason", ErrorReason(error)},
                 {"message", error.message()},
                 {"fields", ErrorFields(error)}}}});
}

}  // namespace gpuyard::cli
