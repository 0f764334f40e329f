#include "server/worker/onnx/provider_code.h"

#include <absl/strings/str_format.h>
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

namespace gpuyard::server {
namespace {

constexpr std::array kFatBinarySection = std::to_array(".nv_fatbin");
constexpr uint32_t kFatBinaryMagic = 0xba55ed50;
constexpr uint16_t kPtxImage = 1;
constexpr uint16_t kCubinImage = 2;

// The section has a fat binary for each source file, with an image for each target.
struct FatBinaryHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t body_bytes;
};

struct ImageHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t body_bytes;
  std::array<uint32_t, 3> other_fields;
  uint32_t architecture;
};

using FatBinary = std::vector<ImageHeader>;

template <typename T>
std::optional<T> ReadAt(std::ifstream& file, uint64_t offset) {
  T value{};
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(reinterpret_cast<char*>(&value), sizeof(value))) return std::nullopt;
  return value;
}

std::optional<Elf64_Shdr> FindFatBinaries(std::ifstream& file) {
  const auto elf = ReadAt<Elf64_Ehdr>(file, 0);
  if (!elf.has_value()) return std::nullopt;
  const auto section_at = [&](size_t index) {
    return ReadAt<Elf64_Shdr>(file, elf->e_shoff + index * sizeof(Elf64_Shdr));
  };
  const std::optional<Elf64_Shdr> names = section_at(elf->e_shstrndx);
  for (size_t index = 0; names.has_value() && index < elf->e_shnum; ++index) {
    const std::optional<Elf64_Shdr> section = section_at(index);
    if (!section.has_value()) break;
    using Name = std::array<char, kFatBinarySection.size()>;
    if (ReadAt<Name>(file, names->sh_offset + section->sh_name) == kFatBinarySection)
      return section;
  }
  return std::nullopt;
}

// Empty if the file is not as expected.
std::vector<FatBinary> ReadFatBinaries(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const std::optional<Elf64_Shdr> section = FindFatBinaries(file);
  if (!section.has_value()) return {};
  std::vector<FatBinary> binaries;
  for (uint64_t at = 0; at + sizeof(FatBinaryHeader) <= section->sh_size;) {
    const auto header = ReadAt<FatBinaryHeader>(file, section->sh_offset + at);
    if (header.has_value() && header->magic == 0) {
      at += alignof(FatBinaryHeader);  // Padding.
      continue;
    }
    if (!header.has_value() || header->magic != kFatBinaryMagic ||
        header->header_bytes < sizeof(*header) || header->body_bytes > section->sh_size) {
      return {};
    }
    at += header->header_bytes;
    FatBinary& images = binaries.emplace_back();
    for (const uint64_t end = at + header->body_bytes; at < end;) {
      const auto image = ReadAt<ImageHeader>(file, section->sh_offset + at);
      if (!image || image->header_bytes < sizeof(*image) || image->body_bytes > end - at) return {};
      images.push_back(*image);
      at += image->header_bytes + image->body_bytes;
    }
  }
  return binaries;
}

// A cubin runs on later minor versions of its architecture, and the driver compiles PTX for any
// later one.
bool RunsOn(const ImageHeader& image, uint32_t architecture) {
  const bool same_major = image.architecture / 10 == architecture / 10;
  return image.architecture <= architecture &&
         (image.kind == kPtxImage || (image.kind == kCubinImage && same_major));
}

// ONNX Runtime loads it from beside its own library.
std::filesystem::path ProviderPath() {
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "OrtGetApiBase"), &library) == 0) return {};
  return std::filesystem::path(library.dli_fname)
      .replace_filename("libonnxruntime_providers_cuda.so");
}

}  // namespace

std::string MissingProviderCode(int architecture) {
  static const std::vector<FatBinary> binaries = ReadFatBinaries(ProviderPath());
  const int64_t usable = std::ranges::count_if(binaries, [&](const FatBinary& images) {
    return std::ranges::any_of(images, [&](const auto& it) { return RunsOn(it, architecture); });
  });
  // A few source files are built for targets of their own, so most of them decide.
  if (2 * usable >= std::ssize(binaries)) return "";
  return absl::StrFormat("this build of ONNX Runtime has no code for compute capability %d.%d",
                         architecture / 10, architecture % 10);
}

}  // namespace gpuyard::server
