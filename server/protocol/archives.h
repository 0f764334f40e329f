// Cereal archives over plain bytes. Its own binary ones go through a stream for every number, which
// was a tenth of the time of a large graph's first run.
#pragma once

#include <cereal/cereal.hpp>
#include <string>
#include <string_view>

namespace gpuyard::server {

class ByteWriter : public cereal::OutputArchive<ByteWriter, cereal::AllowEmptyClassElision> {
 public:
  explicit ByteWriter(std::string& bytes) : OutputArchive(this), bytes_(bytes) {}

  void Transfer(const void* data, size_t size) {
    bytes_.append(static_cast<const char*>(data), size);
  }

 private:
  std::string& bytes_;
};

class ByteReader : public cereal::InputArchive<ByteReader, cereal::AllowEmptyClassElision> {
 public:
  explicit ByteReader(std::string_view bytes) : InputArchive(this), bytes_(bytes) {}

  void Transfer(void* data, size_t size) {
    if (size > bytes_.size()) throw cereal::Exception("the message is cut short");
    bytes_.remove_prefix(bytes_.copy(static_cast<char*>(data), size));
  }

 private:
  std::string_view bytes_;
};

template <typename Archive>
concept ByteArchive = std::is_same_v<Archive, ByteWriter> || std::is_same_v<Archive, ByteReader>;

template <ByteArchive Archive, typename T>
  requires std::is_arithmetic_v<T>
void serialize(Archive& archive, T& number) {
  archive.Transfer(&number, sizeof(number));
}

template <ByteArchive Archive, typename T>
void serialize(Archive& archive, cereal::BinaryData<T>& bytes) {
  archive.Transfer(bytes.data, bytes.size);
}

template <ByteArchive Archive, typename T>
void serialize(Archive& archive, cereal::SizeTag<T>& tag) {
  archive(tag.size);
}

template <ByteArchive Archive, typename T>
void serialize(Archive& archive, cereal::NameValuePair<T>& pair) {
  archive(pair.value);
}

}  // namespace gpuyard::server

CEREAL_SETUP_ARCHIVE_TRAITS(gpuyard::server::ByteReader, gpuyard::server::ByteWriter)
