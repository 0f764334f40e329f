// libnvrtc: the real NVRTC judges every kernel, and the cubin handed back carries its source.
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstring>
#include <sstream>
#include <string>
#include <vector>

#include "model/cubin.h"
#include "model/files.h"
#include "model/kernel_cache.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h names it.
  nvrtcProgram real = nullptr;
  std::string source;
  std::string image;
};

namespace {

void* RealSymbol(const char* name) {
  static void* const library = dlopen(STANDIN_REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr)
    standin::Die(std::string("cannot load " STANDIN_REAL_NVRTC " for ") + name);
  return symbol;
}

template <typename Function, typename... Arguments>
auto CallReal(const char* name, Arguments... arguments) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler its_leaks_are_not_ours;
#endif
  return reinterpret_cast<Function*>(RealSymbol(name))(arguments...);
}

#define REAL(function, ...) CallReal<decltype(function)>(#function, __VA_ARGS__)

// The extern "C" kernels. Others have mangled names, which host source cannot spell.
std::vector<std::string> KernelNames(nvrtcProgram real) {
  size_t size = 0;
  REAL(nvrtcGetPTXSize, real, &size);
  std::string ptx(size, '\0');
  REAL(nvrtcGetPTX, real, ptx.data());
  std::vector<std::string> names;
  std::istringstream words(ptx);
  for (std::string word; words >> word;) {
    if (word == ".entry" && words >> word && !word.starts_with("_Z")) {
      names.push_back(word.substr(0, word.find('(')));
    }
  }
  return names;
}

void ApplyOption(const std::string& option, standin::Cubin& cubin) {
  const size_t equals = option.find('=');
  const std::string name = option.substr(0, equals);
  const std::string value = equals == std::string::npos ? "" : option.substr(equals + 1);
  const auto define = [&](std::string macro) {
    const size_t split = macro.find('=');
    macro = split == std::string::npos ? macro + " 1" : macro.replace(split, 1, " ");
    cubin.source.insert(0, "#define " + macro + "\n");
  };
  if (name == "--gpu-architecture" || name == "-arch") {
    cubin.architecture = value.starts_with("sm_") ? std::stoi(value.substr(3)) : 0;
  } else if (name == "--fmad" || name == "-fmad") {
    cubin.fuses_multiply_add = value == "true";
  } else if (name == "--define-macro") {
    define(value);
  } else if (option.starts_with("-D")) {
    define(option.substr(2));
  }
}

}  // namespace

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString, result); }
nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion, major, minor); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs, count); }
nvrtcResult nvrtcGetSupportedArchs(int* list) { return REAL(nvrtcGetSupportedArchs, list); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* header_names) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  if (header_count != 0) standin::Die("a kernel's headers are not modelled");
  nvrtcProgram real = nullptr;
  const nvrtcResult result =
      REAL(nvrtcCreateProgram, &real, source, name, header_count, headers, header_names);
  if (result == NVRTC_SUCCESS) *program = new _nvrtcProgram{.real = real, .source = source};
  return result;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  if (program == nullptr || *program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  const nvrtcResult result = REAL(nvrtcDestroyProgram, &(*program)->real);
  delete *program;
  *program = nullptr;
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  if (count < 0 || (count > 0 && options == nullptr)) return NVRTC_ERROR_INVALID_INPUT;
  std::vector<const char*> passed(options, options + count);
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  // NVRTC's cache lives in the driver, behind private entry points that the stand-in lacks. Its
  // machine code is thrown away, so it need not be good.
  if (major * 100 + minor >= 1209)
    passed.insert(passed.end(), {"--no-cache", "--Ofast-compile=max"});
  std::string key = standin::Format("%d.%d\n", major, minor);
  for (const char* option : passed) key += std::string(option) + "\n";
  const std::string stem = standin::CacheStem(key + program->source);
  const standin::LockedFile lock(stem + ".lock");
  program->image = standin::ReadFile(stem + ".cubin");
  if (standin::Cubin::Parse(program->image.c_str())) return NVRTC_SUCCESS;

  const nvrtcResult result =
      REAL(nvrtcCompileProgram, program->real, static_cast<int>(passed.size()), passed.data());
  if (result != NVRTC_SUCCESS) return result;
  standin::Cubin cubin{.kernels = KernelNames(program->real), .source = program->source};
  for (int i = 0; i < count; ++i) ApplyOption(options[i], cubin);
  // A virtual architecture gives no cubin.
  program->image = cubin.architecture == 0 ? "" : cubin.Serialize();
  standin::WriteWhole(stem + ".cubin", program->image);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  if (size == nullptr) return NVRTC_ERROR_INVALID_INPUT;
  *size = program->image.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  if (image == nullptr) return NVRTC_ERROR_INVALID_INPUT;
  program->image.copy(image, program->image.size());
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  return REAL(nvrtcGetProgramLogSize, program->real, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  if (program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  return REAL(nvrtcGetProgramLog, program->real, log);
}
