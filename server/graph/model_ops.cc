#include "server/graph/model_ops.h"

#include "server/graph/op_families.h"

namespace gpuyard::server {

const OpDefinition* FindModelOp(std::string_view name, int64_t opset) {
  static const auto& ops = *[] {
    auto* all = new std::vector<ModelOp>;
    for (const auto family : {OlderOps, ControlOps, SequenceOps, QuantizedProductOps, PatchOps}) {
      for (ModelOp& it : family()) AddSettingAttributes(all->emplace_back(std::move(it)).op);
    }
    return all;
  }();
  for (const ModelOp& it : ops) {
    if (it.op.name == name && opset <= it.last_opset) return &it.op;
  }
  const auto found = std::ranges::find(AllOps(), name, &OpDefinition::name);
  return found == AllOps().end() || found->lower == nullptr ? nullptr : &*found;
}

}  // namespace gpuyard::server
