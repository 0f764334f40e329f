#include "model/cubin.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <fstream>
#include <regex>
#include <sstream>
#include <utility>

#include "model/driver.h"
#include "model/files.h"
#include "model/kernel_cache.h"
#include "model/usage.h"

namespace standin {
namespace {

// An image is text with a final zero byte: this, a checksum, a line of facts, and the source.
constexpr std::string_view kMagic = "stand-in cubin\n";

// Regular expressions are slow, so only sources that have `clue` meet them.
void Rewrite(std::string& source, const char* clue, const char* pattern, const char* replacement) {
  if (source.find(clue) == std::string::npos) return;
  source = std::regex_replace(source, std::regex(pattern), replacement);
}

const std::string& Prelude() {
  static const std::string prelude = ReadFile(STANDIN_MODEL_DIR "/kernel_abi.h") +
                                     ReadFile(STANDIN_MODEL_DIR "/kernel_prelude.h") +
                                     ReadFile(STANDIN_MODEL_DIR "/kernel_ptx.h");
  return prelude;
}

// Makes a call to kernel_ptx.h of each statement, with its outputs and then its inputs.
std::string WithoutAssembly(const std::string& source) {
  static const std::regex statement(R"re(asm(?: volatile)?\("([\w.]+)[^"]*"([^;]*)\);)re");
  static const std::regex operand(R"re("[=+]?\w"(\((?:[^()]|\([^()]*\))*\)))re");
  std::string rewritten;
  std::smatch found;
  auto rest = source.begin();
  for (; std::regex_search(rest, source.end(), found, statement); rest = found[0].second) {
    std::string name = found[1];
    std::ranges::replace(name, '.', '_');
    rewritten += found.prefix().str() + "::standin::ptx::" + name + "(";
    const char* separator = "";
    for (std::sregex_iterator it(found[2].first, found[2].second, operand), end; it != end; ++it) {
      rewritten += std::exchange(separator, ", ") + (*it)[1].str();
    }
    rewritten += ");";
  }
  return rewritten.append(rest, source.end());
}

std::string HostSource(const Cubin& cubin) {
  std::string source = cubin.source;
  Rewrite(
      source, "extern __shared__",
      R"(extern __shared__\s+(?:(?:__align__|alignas)\([^;]*\)\s*)?([^;]*?)(\w+)\s*\[\s*\]\s*;)",
      "$1* const $2 = ($1*)::standin::state.dynamic_shared;");
  Rewrite(source, "static", R"(\bstatic\s+__shared__\b|\b__shared__\s+static\b)", "__shared__");
  Rewrite(source, "asm(",
          R"re(asm\("cvt\.(?:(rn)\.)?(\w+)\.(\w+) %0, %1;" : "=\w"\((\w+)\) : "\w"\((\w+)\)\))re",
          "$4 = ::standin::cvt$1_$2_$3($5)");
  if (source.find("asm volatile") != std::string::npos) source = WithoutAssembly(source);
  source = Prelude() + "#line 1 \"kernel\"\n" + source;
  for (const std::string& kernel : cubin.kernels) source += "\nSTANDIN_EXPORT(" + kernel + ")";
  return source + "\n";
}

// It links no C library, which is slow to do. The process has one.
std::vector<std::string> CompilerCommand(const Cubin& cubin, Effort effort) {
  std::vector<std::string> command = {
      STANDIN_COMPILER, "-std=c++20", effort == Effort::kQuickToRun ? "-O3" : "-Og", "-pipe", "-w",
      "-shared", "-nostdlib", "-nostdinc", "-fPIC", "-fvisibility=hidden", "-fno-exceptions",
      "-fno-asynchronous-unwind-tables", "-fno-strict-aliasing", "-fno-math-errno", "-fsigned-char",
      // Lets the shared memory of templates and of plain functions be in one section.
      "-fno-weak",
      // A GPU faults on a misaligned access. The prelude has the handler.
      "-fsanitize=alignment", "-fno-sanitize-recover=alignment", "-D__CUDACC_RTC__",
      cubin.fuses_multiply_add ? "-ffp-contract=fast" : "-ffp-contract=off"};
  if (CountsBytes()) {
    command.insert(command.end(),
                   {"-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"});
  }
  // Other sources are built once for all architectures.
  if (cubin.source.find("__CUDA_ARCH__") != std::string::npos) {
    command.push_back(Format("-D__CUDA_ARCH__=%d", cubin.architecture * 10));
  }
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) command.emplace_back("-mavx2");
  if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");
  if (__builtin_cpu_supports("f16c")) command.emplace_back("-mf16c");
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

void* LoadOnHost(const Cubin& cubin, Effort effort) {
  std::vector<std::string> command = CompilerCommand(cubin, effort);
  std::string key = __VERSION__ + Prelude() + cubin.source;
  for (const std::string& word : command) key += word;
  const std::string stem = CacheStem(key);
  const std::string library = stem + ".so";

  // The lock saves work. The rename keeps a process that was killed from leaving half a library.
  const LockedFile lock(stem + ".lock");
  if (access(library.c_str(), F_OK) != 0) {
    const std::string partial = Format("%s.%d", library.c_str(), getpid());
    std::ofstream(stem + ".cc") << HostSource(cubin);
    command.insert(command.end(), {stem + ".cc", "-o", partial, "-lgcc"});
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
