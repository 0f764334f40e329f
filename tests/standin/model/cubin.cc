#include "model/cubin.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <fstream>
#include <regex>
#include <sstream>

#include "model/driver.h"
#include "model/files.h"
#include "model/machine.h"

namespace standin {
namespace {

// An image is text with a final zero byte: this, a checksum, a line of facts, and the source.
constexpr std::string_view kMagic = "stand-in cubin\n";

std::string Checksum(const std::string& text) {
  return Format("%016zx", std::hash<std::string>()(text));
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string HostSource(const Cubin& cubin) {
  static const std::regex dynamic_shared(
      R"(extern\s+__shared__\s+(?:(?:__align__|alignas)\([^;]*\)\s*)?([^;]*?)(\w+)\s*\[\s*\]\s*;)");
  static const std::regex static_shared(R"(\bstatic\s+__shared__\b|\b__shared__\s+static\b)");
  std::string source = std::regex_replace(cubin.source, dynamic_shared,
                                          "$1* const $2 = ($1*)::standin::state.dynamic_shared;");
  source = std::regex_replace(source, static_shared, "__shared__");
  source = ReadFile(STANDIN_MODEL_DIR "/kernel_abi.h") +
           ReadFile(STANDIN_MODEL_DIR "/kernel_prelude.h") + "#line 1 \"kernel\"\n" + source;
  for (const std::string& kernel : cubin.kernels) source += "\nSTANDIN_EXPORT(" + kernel + ")";
  return source + "\n";
}

std::vector<std::string> CompilerCommand(const Cubin& cubin) {
  std::vector<std::string> command = {
      STANDIN_COMPILER, "-std=c++20", "-O2", "-w", "-shared", "-fPIC", "-fvisibility=hidden",
      "-fno-exceptions", "-fno-strict-aliasing", "-fno-math-errno", "-fsigned-char",
      // Lets the shared memory of templates and of plain functions be in one section.
      "-fno-weak",
      // A GPU faults on a misaligned access. The prelude has the handler.
      "-fsanitize=alignment", "-fno-sanitize-recover=alignment", "-nodefaultlibs",
      "-D__CUDACC_RTC__", Format("-D__CUDA_ARCH__=%d", cubin.architecture * 10),
      cubin.fuses_multiply_add ? "-ffp-contract=fast" : "-ffp-contract=off"};
#ifdef __x86_64__
  if (cubin.fuses_multiply_add && __builtin_cpu_supports("fma")) command.emplace_back("-mfma");
#endif
  return command;
}

void RunCompiler(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  // The caller's variables, such as LD_PRELOAD, are not meant for a compiler.
  char path[] = "PATH=/usr/local/bin:/usr/bin:/bin";
  char* environment[] = {path, nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0666);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, arguments[0], &actions, nullptr, arguments.data(), environment);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) Die("cannot run " + command[0] + ": " + std::strerror(error));
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// A user who cannot write to the build folder gets a cache that lasts for one run.
std::string CacheFolder() {
  mkdir(STANDIN_CACHE_DIR, 0777);
  return access(STANDIN_CACHE_DIR, W_OK) == 0 ? STANDIN_CACHE_DIR : StateFolder();
}

}  // namespace

std::string Cubin::Serialize() const {
  std::string body = Format("%d %d", architecture, fuses_multiply_add);
  for (const std::string& kernel : kernels) body += " " + kernel;
  body += "\n" + source;
  return std::string(kMagic) + Checksum(body) + "\n" + body + '\0';
}

std::optional<Cubin> Cubin::Parse(const void* image) {
  const char* text = static_cast<const char*>(image);
  if (std::strncmp(text, kMagic.data(), kMagic.size()) != 0) return std::nullopt;
  const std::string rest = text + kMagic.size();
  const std::string body = rest.substr(rest.find('\n') + 1);
  if (!rest.starts_with(Checksum(body))) return std::nullopt;

  const size_t end_of_facts = body.find('\n');
  Cubin cubin{.source = body.substr(end_of_facts + 1)};
  std::istringstream facts(body.substr(0, end_of_facts));
  facts >> cubin.architecture >> cubin.fuses_multiply_add;
  for (std::string kernel; facts >> kernel;) cubin.kernels.push_back(kernel);
  return cubin;
}

void* LoadOnHost(const Cubin& cubin) {
  const std::string source = HostSource(cubin);
  std::vector<std::string> command = CompilerCommand(cubin);
  std::string key = source;
  for (const std::string& word : command) key += word;
  const std::string stem = CacheFolder() + "/" + Checksum(key);
  const std::string library = stem + ".so";

  // The lock saves work. The rename keeps a process that was killed from leaving half a library.
  const LockedFile lock(stem + ".lock");
  if (access(library.c_str(), F_OK) != 0) {
    const std::string partial = Format("%s.%d", library.c_str(), getpid());
    std::ofstream(stem + ".cc") << source;
    command.insert(command.end(), {stem + ".cc", "-o", partial, "-lm", "-lc", "-lgcc"});
    RunCompiler(command, stem + ".log");
    if (std::rename(partial.c_str(), library.c_str()) != 0) {
      Violation(CUDA_ERROR_NOT_SUPPORTED,
                "the kernel uses what kernel_prelude.h lacks:\n" + ReadFile(stem + ".log"));
    }
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Violation(CUDA_ERROR_NOT_SUPPORTED, dlerror());
  return handle;
}

}  // namespace standin
