#include "server/worker/cuda/library_search.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <glob.h>

#include <cstdlib>
#include <span>

namespace gpuyard::server {
namespace {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Relative ones are left out, so that the working folder cannot supply a library.
std::vector<std::string> PythonPrefixes() {
  std::vector<std::string> prefixes = {Setting("VIRTUAL_ENV"), Setting("CONDA_PREFIX")};
  const std::string path = Setting("PATH");
  for (const std::string_view folder : absl::StrSplit(path, ':', absl::SkipEmpty())) {
    prefixes.push_back(absl::StrCat(folder, "/.."));
  }
  if (const std::string home = Setting("HOME"); !home.empty()) prefixes.push_back(home + "/.local");
  std::erase_if(prefixes, [](const std::string& prefix) { return !prefix.starts_with('/'); });
  return prefixes;
}

}  // namespace

std::vector<std::string> LibraryCandidates(const std::string& file) {
  if (const char* folder = std::getenv("GPUYARD_CUDA_LIBRARY_DIR")) {
    return {absl::StrCat(folder, "/", file)};
  }
  std::vector<std::string> candidates = {file};
  for (const std::string& root : {Setting("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) candidates.push_back(absl::StrCat(root, "/lib64/", file));
  }
  for (const std::string& prefix : PythonPrefixes()) {
    const std::string pattern = absl::StrCat(
        absl::StrReplaceAll(prefix, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}}),
        "/lib/python3*/*-packages/nvidia/*/lib/", file);
    glob_t found{};
    if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
      candidates.insert(candidates.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    globfree(&found);
  }
  return candidates;
}

}  // namespace gpuyard::server
