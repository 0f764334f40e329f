#include "model/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "model/machine.h"
#include "model/report.h"

namespace standin {

std::string Checksum(const std::string& text) {
  return Format("%016zx", std::hash<std::string>()(text));
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// A user who cannot write to the cache gets one that lasts for one run.
std::string CacheStem(const std::string& key) {
  std::string folder = Setting("STANDIN_CACHE_DIR");
  if (folder.empty()) folder = STANDIN_DEFAULT_CACHE_DIR;
  mkdir(folder.c_str(), 0777);
  return (access(folder.c_str(), W_OK) == 0 ? folder : StateFolder()) + "/" + Checksum(key);
}

void WriteWhole(const std::string& path, const std::string& text) {
  const std::string partial = Format("%s.%d", path.c_str(), getpid());
  if (std::ofstream(partial) << text << std::flush) std::rename(partial.c_str(), path.c_str());
}

}  // namespace standin
