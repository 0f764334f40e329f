#include "server/service/graph_store.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "gpuyard/v1/graph.pb.h"
#include "server/base/digest.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

std::string IdOf(const Caller& caller, const v1::Graph& message) {
  std::string bytes =
      absl::StrCat(caller.task.value_or(-1), ":", caller.user.size(), ":", caller.user);
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    // Attributes are maps, which otherwise come out in any order.
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  // 128 bits, since the id travels with every call.
  return Digest(bytes).substr(0, 32);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> GraphStore::Add(const Caller& caller,
                                                             const v1::Graph& message) {
  const std::string& user = caller.user;
  const std::string id = IdOf(caller, message);
  if (std::shared_ptr<const Graph> known = Lookup(user, id)) return known;
  ASSIGN_OR_RETURN(GraphDefinition definition, ReadGraph(message));
  if (caller.task.has_value()) {
    for (NodeDefinition& node : definition.nodes)
      node.device = HintForTask(node.device, caller.task);
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph, CheckGraph(std::move(definition), id));
  const int64_t weight = graph->Weight();
  const std::lock_guard lock(mutex_);
  graphs_.Insert(id, {user, graph}, weight);
  return graph;
}

absl::StatusOr<std::shared_ptr<const Graph>> GraphStore::Find(const std::string& user,
                                                              const std::string& id) {
  if (std::shared_ptr<const Graph> known = Lookup(user, id)) return known;
  return MakeError(
      absl::StatusCode::kNotFound, "GRAPH_NOT_PREPARED",
      absl::StrCat("the server has no prepared graph ", Quote(id), "; prepare it again"));
}

std::shared_ptr<const Graph> GraphStore::Lookup(const std::string& user, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = graphs_.Find(id);
  return entry != nullptr && entry->user == user ? entry->graph : nullptr;
}

}  // namespace gpuyard::server
