#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace gpuyard::server {

// An account's name, or such as "uid:1000" if it has none or is called `reserved`. It may wait for
// a directory server.
std::string UserName(uid_t uid, std::string_view reserved = {});

}  // namespace gpuyard::server
