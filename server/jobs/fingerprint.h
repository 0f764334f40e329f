// Tells a repeat of a request from another request that has the same id.
#pragma once

#include "gpuyard/errors.h"
#include "server/base/quick_hash.h"
#include "server/jobs/request.h"

namespace gpuyard::server {

// A digest of each of a job's inputs, which is the same however the input's bytes travel.
// Different threads may work on different feeds.
class InputDigests {
 public:
  // Reads the inline inputs. A resident input is known by its id until its value is given.
  explicit InputDigests(const JobRequest& request);

  // Adds the next bytes of an input that is streamed or in a segment.
  void Append(int32_t feed, std::string_view bytes);
  // These two give the value of a resident input.
  void SetValue(int32_t feed, const TensorType& type, std::string_view bytes);
  void SetDigest(int32_t feed, std::string digest) { inputs_[feed].digest = std::move(digest); }

  std::string Of(int32_t feed) const;

 private:
  struct Input {
    std::string digest;  // With `pieces`, it is only the part that describes the type.
    std::optional<QuickHasher> pieces;
  };

  std::vector<Input> inputs_;
};

// All that decides a job's answer, except for its inputs.
class Computation {
 public:
  // For a detached job. Priority and placement are left out, and so are the names and the order of
  // the nodes. It takes time in proportion to the graph, and its fingerprints are stored.
  static Computation OfDetached(const JobRequest& request,
                                std::span<const std::string> output_names);
  // For a job that keeps tensors, where placement counts too. It does not read the graph again.
  static Computation OfKeeping(const JobRequest& request);

  std::string Fingerprint(const InputDigests& inputs) const;

 private:
  std::string description_;
  std::vector<int32_t> feeds_;  // Those that count, in the order in which they do.
};

absl::Status RequestIdReused(const std::string& request_id, std::string_view earlier_use,
                             ErrorFieldMap fields);

}  // namespace gpuyard::server
