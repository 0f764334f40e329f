#include "server/serving/triton_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <limits>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/dtype.h"
#include "server/serving/text_format.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kAllVersions = std::numeric_limits<int64_t>::max();

template <typename... Parts>
absl::Status BadSetting(const TextField& field, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("line ", field.line, ": ", field.name, parts...));
}

absl::StatusOr<int64_t> IntegerOf(const TextField& field, int64_t least) {
  int64_t number = 0;
  if (absl::SimpleAtoi(field.value, &number) && number >= least) return number;
  return BadSetting(field, " must be a whole number from ", least, ", not ", Quote(field.value));
}

absl::StatusOr<std::string> DTypeOf(const TextField& field) {
  std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(field.value),
                                         {{"type_", ""}, {"fp", "float"}, {"bf", "bfloat"}});
  if (field.value.starts_with("TYPE_") && (name == "string" || ParseDType(name).ok())) return name;
  return BadSetting(field, " is ", Quote(field.value), ", which is not a type such as TYPE_FP32");
}

class ConfigReader {
 public:
  TritonConfig config;

  absl::Status ReadSetting(const TextField& field) {
    const std::string& name = field.name;
    const bool takes_braces = name == "input" || name == "output" || name == "version_policy" ||
                              name == "instance_group" || name == "dynamic_batching";
    if (takes_braces && !field.is_message) return BadSetting(field, " needs braces");
    if (name == "name") {
      config.name = field.value;
    } else if (name == "platform" || name == "backend") {
      if (field.value.empty() || field.value.starts_with("onnxruntime")) return absl::OkStatus();
      return BadSetting(field, " is ", Quote(field.value), ", but gpuyard serves only ONNX models");
    } else if (name == "default_model_filename") {
      if (field.value.find('/') != std::string::npos || field.value == "..") {
        return BadSetting(field, " must name a file in the version's own folder");
      }
      if (!field.value.empty()) config.model_file = field.value;
    } else if (name == "max_batch_size") {
      ASSIGN_OR_RETURN(config.max_batch_size, IntegerOf(field, 0));
    } else if (name == "input" || name == "output") {
      return ReadTensor(field, (name == "input" ? config.inputs : config.outputs).emplace_back());
    } else if (name == "version_policy") {
      for (const TextField& policy : field.fields) RETURN_IF_ERROR(ReadPolicy(policy));
    } else if (name == "instance_group") {
      return ReadInstances(field);
    } else if (name == "dynamic_batching") {
      // Batching is always on, and needs no tuning.
      for (const TextField& inner : field.fields) Ignore(field, inner);
    } else if (name == "sequence_batching" || name == "ensemble_scheduling" ||
               name == "batch_input" || name == "batch_output") {
      return BadSetting(field, " changes what the model is given or gives, and gpuyard lacks it; ",
                        "publish a prepared graph for several steps, and pass state as inputs");
    } else {
      config.ignored.insert(name);
    }
    return absl::OkStatus();
  }

  // A hint names one device or one kind, so anything else leaves the choice to the scheduler.
  void ChooseDevice() {
    const auto is_gpu = [](const std::string& hint) {
      return hint.find("gpu") != std::string::npos;
    };
    if (devices_.size() == 1) {
      config.device = *devices_.begin();
    } else if (!devices_.empty()) {
      const bool only_gpus = std::ranges::all_of(devices_, is_gpu);
      config.device = only_gpus ? "gpu" : "";
      config.ignored.insert(only_gpus ? "instance_group.gpus" : "instance_group.kind");
    }
  }

 private:
  void Ignore(const TextField& outer, const TextField& inner) {
    config.ignored.insert(absl::StrCat(outer.name, ".", inner.name));
  }

  static absl::Status AddSize(const TextField& field, Shape& shape) {
    ASSIGN_OR_RETURN(const int64_t size, IntegerOf(field, -1));
    shape.push_back(size);
    return absl::OkStatus();
  }

  absl::Status ReadTensor(const TextField& outer, TritonConfig::Tensor& tensor) {
    for (const TextField& field : outer.fields) {
      if (field.name == "name") {
        tensor.name = field.value;
      } else if (field.name == "data_type") {
        ASSIGN_OR_RETURN(tensor.dtype, DTypeOf(field));
      } else if (field.name == "dims") {
        RETURN_IF_ERROR(AddSize(field, tensor.dims));
      } else if (field.name == "reshape") {
        tensor.reshape.emplace();
        for (const TextField& size : field.fields) RETURN_IF_ERROR(AddSize(size, *tensor.reshape));
      } else {
        Ignore(outer, field);
      }
    }
    return tensor.name.empty() ? BadSetting(outer, " needs a name") : absl::OkStatus();
  }

  absl::Status ReadPolicy(const TextField& policy) {
    if (policy.name != "latest" && policy.name != "all" && policy.name != "specific") {
      return BadSetting(policy, " is no version policy; use latest, all or specific");
    }
    config.latest_versions = policy.name == "latest" ? 1 : kAllVersions;
    if (policy.name == "specific") config.specific_versions.emplace();
    for (const TextField& field : policy.fields) {
      if (policy.name == "latest" && field.name == "num_versions") {
        ASSIGN_OR_RETURN(config.latest_versions, IntegerOf(field, 1));
      } else if (policy.name == "specific" && field.name == "versions") {
        ASSIGN_OR_RETURN(const int64_t version, IntegerOf(field, 0));
        config.specific_versions->insert(version);
      } else {
        return BadSetting(field, " is no setting of the policy ", policy.name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadInstances(const TextField& group) {
    std::string hint;
    std::set<std::string> gpus;
    for (const TextField& field : group.fields) {
      if (field.name == "gpus") {
        ASSIGN_OR_RETURN(const int64_t index, IntegerOf(field, 0));
        gpus.insert(absl::StrCat("/gpu:", index));
      } else if (field.name == "kind" && (field.value == "KIND_GPU" || field.value == "KIND_CPU")) {
        hint = field.value == "KIND_GPU" ? "gpu" : "cpu";
      } else if (field.name != "kind" || field.value != "KIND_AUTO") {
        Ignore(group, field);
      }
    }
    if (gpus.empty() || hint == "cpu") gpus = {hint};
    devices_.merge(gpus);
    return absl::OkStatus();
  }

  std::set<std::string> devices_;  // Hints, of which an empty one allows any device.
};

}  // namespace

absl::StatusOr<TritonConfig> ParseTritonConfig(std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<TextField> fields, ParseTextFormat(text));
  ConfigReader reader;
  for (const TextField& field : fields) RETURN_IF_ERROR(reader.ReadSetting(field));
  reader.ChooseDevice();
  return std::move(reader.config);
}

}  // namespace gpuyard::server
