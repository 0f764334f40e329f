#include "server/monitor/disk_findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMostResultsNamed = 3;
constexpr int64_t kManyJobs = JobStore::kMaxJobs * 8 / 10;

std::string LargestResults(const JobStore& store) {
  std::vector<const DetachedJob*> results;
  for (const auto& [number, job] : store.jobs()) {
    if (job.end_stored && job.disk_bytes > 0) results.push_back(&job);
  }
  const size_t named = std::min(kMostResultsNamed, results.size());
  std::ranges::partial_sort(results, results.begin() + static_cast<ptrdiff_t>(named),
                            std::greater(), &DetachedJob::disk_bytes);
  results.resize(named);
  std::string text;
  for (const DetachedJob* job : results) {
    absl::StrAppend(&text, text.empty() ? ". The largest results: " : ", ", job->id, " of ",
                    job->owner, " (", BytesText(job->disk_bytes),
                    job->fetch_time.has_value() ? ")" : ", not fetched)");
  }
  return text;
}

std::string OwnerOfMostJobs(const JobStore& store) {
  std::map<std::string_view, int64_t> counts;
  for (const auto& [number, job] : store.jobs()) ++counts[job.owner];
  const auto most = std::ranges::max_element(counts, {}, [](const auto& it) { return it.second; });
  return absl::StrCat(most->first, " has ", most->second);
}

}  // namespace

void FindFullDisks(const JobStore& jobs, const DiskBudget& tensors, const DiskBudget& models,
                   std::vector<Finding>& findings) {
  if (const DiskBudget& budget = jobs.budget(); budget.is_tight()) {
    findings.push_back({"job_disk_full", Finding::kWarning, "",
                        budget.Describe() + LargestResults(jobs), budget.remedy()});
  }
  if (std::ssize(jobs.jobs()) >= kManyJobs) {
    findings.push_back(
        {"many_stored_jobs", Finding::kWarning, "",
         absl::StrCat("the server remembers ", jobs.jobs().size(), " detached jobs of the ",
                      JobStore::kMaxJobs, " allowed: ", OwnerOfMostJobs(jobs)),
         "A job is forgotten 7 days after it is fetched or deleted. An admin can set "
         "--job-retention to forget jobs sooner, fetched or not."});
  }
  if (tensors.is_tight()) {
    findings.push_back(
        {"tensor_disk_full", Finding::kWarning, "", tensors.Describe(), tensors.remedy()});
  }
  if (models.is_tight()) {
    findings.push_back(
        {"model_disk_full", Finding::kWarning, "", models.Describe(), models.remedy()});
  }
}

}  // namespace gpuyard::server
