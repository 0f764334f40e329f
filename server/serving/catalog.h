// The named models: who has which name, and which versions it has.
//
// Each user has names of their own. A name that has ever been shared is also the same for
// everybody, and stays its owner's after its model has been removed.
#pragma once

#include <mutex>

#include "server/serving/served_model.h"

namespace gpuyard::server {

struct NamedModel {
  std::string owner;
  std::string name;
  bool shared = false;
  bool reserved = false;  // It has been shared, so no other user can have it.
  bool keep_loaded = false;
  int64_t current = 0;  // The version for calls that name none, or 0 if it has no versions.
  int64_t last_version = 0;
  std::map<int64_t, ServedRef> versions;
  // Why versions in the repository are not served. The key 0 is for the model as a whole.
  std::map<int64_t, std::string> problems;
};

// A job that does nothing but call a named model.
struct LoneCall {
  ServedRef model;
  std::vector<int32_t> feeds;    // For each of the model's inputs, the job's feed.
  std::vector<int32_t> outputs;  // For each of the job's outputs, the model's output.
};

// Use it only from the executor's actions, except for Find.
class Catalog {
 public:
  // Version 0 is the current one. A model that the user may not call gives NOT_FOUND with reason
  // MODEL_NAME_NOT_FOUND, like one that does not exist. Thread-safe.
  absl::StatusOr<ServedRef> Find(const std::string& user, std::string_view name,
                                 int64_t version = 0) const;
  // The version that a Model node calls by name. It is `served`, if that is not null.
  absl::StatusOr<ServedRef> Resolve(const std::string& user, const Node& call,
                                    const ServedRef& served) const;
  // What the name means to that user, with the same errors. The result lasts for this action.
  absl::StatusOr<const NamedModel*> Lookup(const std::string& user, std::string_view name) const;
  // All that Lookup finds for the user, by name. Some may have only problems, and no versions.
  std::vector<const NamedModel*> List(const std::string& user) const;

  // Empty unless the graph is Input nodes, each read once by one call of a named model that the
  // caller may call, with no device hint on a node and nothing but the model's outputs returned.
  // It does not look at the request's options. It is quick for other jobs.
  std::optional<LoneCall> AsLoneCall(const JobRequest& request) const;

  // Hears of each version that is removed, and must then let go of it once its calls have ended.
  void OnRemoved(std::function<void(const ServedRef&)> listener);

  // The rest is for those that publish.

  // Everybody's, with the names that are only reserved.
  std::vector<const NamedModel*> ListAll() const;
  // These two give null if there is none.
  const NamedModel* Own(std::string_view owner, std::string_view name) const;
  const NamedModel* Reserved(std::string_view name) const;
  // Adds or replaces an entry, in one step for all callers. One that has no versions and no
  // problems, and is not reserved, is dropped.
  void Set(NamedModel model);
  // For a new version's `sharing`.
  std::shared_ptr<const std::atomic<bool>> SharingOf(const std::string& owner,
                                                     const std::string& name);

 private:
  using Key = std::pair<std::string, std::string>;  // A name and its owner.

  mutable std::mutex mutex_;  // Held to change the two tables, and to read them off the executor.
  std::map<Key, NamedModel> models_;
  std::map<std::string, std::string, std::less<>> reserved_;  // Owners by name.
  std::map<Key, std::shared_ptr<std::atomic<bool>>> sharing_;
  std::vector<std::function<void(const ServedRef&)>> listeners_;
};

// Gives PERMISSION_DENIED unless the model is the user's. `action` is such as "remove".
absl::Status CheckOwner(const NamedModel& model, const std::string& user, std::string_view action);

// Names are safe in a URL, a metric's label and a terminal.
absl::Status CheckModelName(std::string_view name);

// How a Model node's attribute "model" names a model: "@NAME" or "@NAME:VERSION", and then perhaps
// "#SIGNATURE".
struct ModelReference {
  std::string_view name;
  int64_t version = 0;
  std::string_view signature;
};
absl::StatusOr<ModelReference> ParseModelReference(std::string_view text);

}  // namespace gpuyard::server
