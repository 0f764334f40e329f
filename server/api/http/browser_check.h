// Keeps web pages from calling the server through their visitor's browser. Where there is no TLS,
// being able to reach the server is all the proof that a caller needs.
#pragma once

#include "server/api/http/exchange.h"
#include "server/api/listen_address.h"

namespace gpuyard::server {

// A browser names the page in any POST, even one that needs no preflight. A page that has pointed
// its own name at this machine (DNS rebinding) shows that name in Host.
absl::Status RefuseWebPages(const HttpRequest& request, const ListenAddress& address);

bool IsFromBrowser(const HttpRequest& request);

}  // namespace gpuyard::server
