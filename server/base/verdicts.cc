#include "server/base/verdicts.h"

#include <fstream>

#include "common/replace_file.h"
#include "server/base/digest.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kVerdictsFolder = "verdicts";

std::optional<Verdict> ReadVerdictFile(const std::filesystem::path& file) {
  std::ifstream stream(file);
  Verdict verdict;
  for (std::string* line : {&verdict.subject, &verdict.versions, &verdict.fault}) {
    if (!std::getline(stream, *line)) return std::nullopt;
  }
  return verdict;
}

}  // namespace

void WriteVerdict(const std::filesystem::path& cache_folder, const Verdict& verdict) {
  if (cache_folder.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(cache_folder / kVerdictsFolder, ignored);
  ReplaceFile(cache_folder / kVerdictsFolder / Digest(verdict.subject),
              {verdict.subject, "\n", verdict.versions, "\n", verdict.fault, "\n"})
      .IgnoreError();
}

std::optional<Verdict> ReadVerdict(const std::filesystem::path& cache_folder,
                                   const std::string& subject) {
  if (cache_folder.empty()) return std::nullopt;
  return ReadVerdictFile(cache_folder / kVerdictsFolder / Digest(subject));
}

std::vector<Verdict> ListVerdicts(const std::filesystem::path& cache_folder) {
  std::vector<Verdict> verdicts;
  if (cache_folder.empty()) return verdicts;
  std::error_code ignored;
  for (const auto& file :
       std::filesystem::directory_iterator(cache_folder / kVerdictsFolder, ignored)) {
    if (std::optional<Verdict> it = ReadVerdictFile(file)) verdicts.push_back(*std::move(it));
  }
  return verdicts;
}

}  // namespace gpuyard::server
