// Real servers, and the checks that the client's tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/gpuyard.h"

namespace gpuyard::test {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path Write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> old_;
};

// The gpuyard-server beside this program, with two emulated GPUs and no real one.
class Server {
 public:
  // Only root can give a `user` to run it as.
  explicit Server(std::vector<std::string> flags = {}, std::string listen = "127.0.0.1:0",
                  std::optional<uid_t> user = {});
  Server(const Server&) = delete;
  ~Server();

  const std::string& address() const { return address_; }
  Pool Connect(const ConnectOptions& options = {}) const;
  void Signal(int signal) const;
  void Kill();
  // At the same address.
  void Start();

 private:
  TempFolder state_;
  std::vector<std::string> flags_;
  std::string address_;
  std::optional<uid_t> user_;
  pid_t pid_ = 0;
};

// For tests that leave it as they found it.
Server& SharedServer();

// An exception fails the test and ends it.
template <typename T>
T Must(absl::StatusOr<T> outcome) {
  if (!outcome.ok()) throw std::runtime_error(outcome.status().ToString());
  return *std::move(outcome);
}

// Polls for up to a minute.
bool Eventually(const std::function<bool()>& condition);

Tensor Filled(const Shape& shape, float value);
Tensor RandomBytes(const TensorType& type, unsigned seed = 1);
bool Same(const Tensor& a, const Tensor& b);
std::vector<float> Floats(const Tensor& tensor);
std::string DeviceOf(const Report& report, std::string_view node);
int64_t LiveBytes(const Pool& pool);
bool IsIdle(const Pool& pool);

// Runs for minutes unless it is stopped.
Graph EndlessGraph();

}  // namespace gpuyard::test
