#pragma once

#include <filesystem>
#include <string>

namespace gpuyard::cli {

// Opens a URL in the user's browser, if there is a desktop or $BROWSER is set. Other users can read
// a command line, so the browser gets a private file that leads to the URL, and lasts as this does.
class BrowserLaunch {
 public:
  explicit BrowserLaunch(const std::string& url);
  BrowserLaunch(const BrowserLaunch&) = delete;
  BrowserLaunch& operator=(const BrowserLaunch&) = delete;
  ~BrowserLaunch();

 private:
  std::filesystem::path file_;
};

}  // namespace gpuyard::cli
