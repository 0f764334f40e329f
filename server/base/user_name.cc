#include "server/base/user_name.h"

#include <absl/strings/str_cat.h>
#include <pwd.h>

#include <vector>

namespace gpuyard::server {

std::string UserName(uid_t uid, std::string_view reserved) {
  std::vector<char> buffer(16384);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr && found->pw_name != reserved) return found->pw_name;
  return absl::StrCat("uid:", uid);
}

}  // namespace gpuyard::server
