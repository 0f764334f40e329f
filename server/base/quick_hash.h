// XXH3 of 128 bits, in hexadecimal. It keeps up with memory, and its values never change, so they
// can be stored. Collisions can be made on purpose, so compare only one user's data with it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace gpuyard::server {

std::string QuickHash(std::string_view bytes);

// Gives the QuickHash of bytes that come in pieces.
class QuickHasher {
 public:
  QuickHasher();

  void Append(std::string_view bytes);
  std::string Hash() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace gpuyard::server
