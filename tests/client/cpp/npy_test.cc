// Headers that NumPy does not write today. The CLI's tests cover those that it does.

#include "common/npy.h"

#include <random>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

std::string NpyBytes(const std::string& dictionary, const std::string& data = "") {
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(dictionary.size() + 1) + '\0' +
         dictionary + '\n' + data;
}

std::string WithShape(const std::string& shape) {
  return "{'descr': '|u1', 'fortran_order': True, 'shape': " + shape + ", }";
}

absl::StatusOr<Tensor> Read(const std::string& bytes) {
  return ReadNpy(TempFolder().Write("array.npy", bytes));
}

TEST(Npy, ReadsHeadersFromOtherWriters) {
  for (const char* dictionary : {
           "{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }",
           "{u'descr': u'<u1', u'fortran_order': False, u'shape': (1, 2)}",
           R"({"shape":(1,2,),"fortran_order":True,"descr":"u1"})",
           " { 'descr' : '>u1' ,\n 'shape' : ( 1 , 2 ) , 'fortran_order' : False }   ",
       }) {
    EXPECT_TRUE(Same(Must(Read(NpyBytes(dictionary, "\1\2"))), Tensor::Of<uint8_t>({1, 2}, {1, 2})))
        << dictionary;
  }
}

TEST(Npy, RefusesMalformedHeaders) {
  for (const std::string& dictionary : std::vector<std::string>{
           "", "[]", "{}", "{'descr': '|u1', 'shape': ()}", WithShape("(-1,)"), WithShape("(1.5,)"),
           WithShape("(,)"), WithShape("(1 2)"), WithShape("3"), WithShape("(), 'extra': 1"),
           WithShape("(), 'shape': (2,)"), WithShape("(99999999999999999999,)"),
           WithShape("()") + "x"}) {
    const absl::Status error = Read(NpyBytes(dictionary, "12345678")).status();
    EXPECT_THAT(error.message(), HasSubstr("array.npy: its .npy header is malformed"))
        << dictionary;
  }
}

TEST(Npy, BelievesNoSizeThatTheFileLacks) {
  EXPECT_THAT(Read(NpyBytes(WithShape("(1000000000000000,)"))).status().message(),
              HasSubstr("truncated"));
  EXPECT_EQ(ErrorReason(Read(NpyBytes(WithShape("(4294967296, 4294967296)"))).status()),
            "LIMIT_EXCEEDED");
  EXPECT_THAT(Read(std::string("\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF", 12)).status().message(),
              HasSubstr("header claims"));
}

TEST(Npy, EveryTruncationIsRefused) {
  const std::string whole = NpyBytes(WithShape("(2, 3)"), "123456");
  const TempFolder folder;
  for (size_t size = 1; size < whole.size(); ++size) {
    const std::filesystem::path path = folder.Write("cut.npy", whole.substr(0, size));
    EXPECT_THAT(ReadNpy(path).status().message(), HasSubstr("truncated")) << size;
    EXPECT_THAT(ReadNpyType(path).status().message(), HasSubstr("truncated")) << size;
  }
}

TEST(Npy, DamagedFilesAreReadOrRefusedByName) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  const TempFolder folder;
  for (int round = 0; round < 500; ++round) {
    std::string bytes = NpyBytes(WithShape("(2, 3, 4)"), std::string(24, 'x'));
    for (int hit = 0; hit < 2; ++hit) bytes[random() % bytes.size()] = static_cast<char>(random());
    const absl::StatusOr<Tensor> tensor = ReadNpy(folder.Write("damaged.npy", bytes));
    if (tensor.ok()) {
      EXPECT_LE(tensor->bytes().size(), bytes.size());
    } else {
      EXPECT_EQ(ErrorField(tensor.status(), "file"), folder / "damaged.npy");
    }
  }
}

TEST(Npy, AFailedWriteLeavesNothing) {
  const TempFolder folder;
  std::filesystem::create_directory(folder / "taken.npy");
  EXPECT_THAT(WriteNpy(folder / "taken.npy", Tensor()).message(), HasSubstr("taken.npy"));
  EXPECT_EQ(ErrorReason(WriteNpy(folder / "b.npy", RandomBytes({DType::kBFloat16, {}}))),
            "DTYPE_MISMATCH");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "."), {}), 1);
}

}  // namespace
}  // namespace gpuyard::test
