#pragma once

#include <memory>
#include <unordered_map>

#include "server/worker/cuda/foreign_memory.h"
#include "server/worker/cuda/stream.h"

namespace gpuyard::server {

// The slabs of the card's own worker that a model's worker has open. They are in the card's primary
// context, which ONNX Runtime uses too. Errors are those of backend.h.
class CardMemory {
 public:
  static absl::StatusOr<std::unique_ptr<CardMemory>> Create();

  explicit CardMemory(const Driver& driver) : driver_(driver) {}

  // It does nothing for a slab that is open.
  absl::Status Open(uint64_t slab, const std::string& handle);
  char* DataOf(uint64_t slab) const { return reinterpret_cast<char*>(slabs_.at(slab)); }
  void Close(uint64_t slab);
  // Both are on the card. It returns when the copy is done.
  absl::Status Copy(std::string_view bytes, char* destination);

 private:
  const Driver driver_;
  CudaForeignMemory foreign_{driver_};
  std::unique_ptr<Stream> stream_;
  std::unordered_map<uint64_t, std::byte*> slabs_;
};

}  // namespace gpuyard::server
