// The files that --input names.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/cli/array_files.h"
#include "client/cli/command_line.h"

namespace gpuyard::cli {

struct InputFlags {
  std::map<std::string, std::string> named;  // From an input's name to FILE or FILE:ARRAY.
  std::vector<std::string> whole;            // Files whose arrays have the inputs' names.
};

void AddInputFlag(Command command, InputFlags& flags);

class InputFiles {
 public:
  // It reads no elements yet.
  static absl::StatusOr<InputFiles> Open(const InputFlags& flags);

  // The inputs that the files could feed.
  std::vector<std::string> Names() const;
  // Each array takes the dtype of its input. For a plan, a large .npy gives only its type.
  absl::StatusOr<Inputs> Read(const Graph& graph, bool for_plan) const;

 private:
  struct Source {
    std::string path;
    std::shared_ptr<const ArrayFile> file = {};  // Null for a .npy.
    std::string array = {};
    bool named = true;  // If not, a graph with no such input leaves it out.
  };

  static absl::StatusOr<Source> OpenNamed(const std::string& name, const std::string& text);

  std::map<std::string, Source> sources_;
};

}  // namespace gpuyard::cli
