#include "tests/client/cpp/support.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "common/unique_fd.h"

namespace gpuyard::test {
namespace {

std::unique_ptr<Server> shared_server;

class Environment : public ::testing::Environment {
  void SetUp() override {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    unsetenv("GPUYARD_SERVER");
    unsetenv("GPUYARD_ADDRESS");
    setenv("XDG_STATE_HOME", (home_.emplace() / "state").c_str(), 1);
  }
  void TearDown() override {
    shared_server.reset();
    home_.reset();
  }

  std::optional<TempFolder> home_;
};

[[maybe_unused]] const auto* const kEnvironment =
    ::testing::AddGlobalTestEnvironment(new Environment);

}  // namespace

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "gpuyard-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::Write(const std::string& name, std::string_view content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* old = getenv(name)) old_ = old;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

Server::Server(std::vector<std::string> flags, std::string listen, std::optional<uid_t> user)
    : flags_(std::move(flags)), address_(std::move(listen)), user_(user) {
  if (user_ && chown((state_ / ".").c_str(), *user_, *user_) != 0) {
    throw std::runtime_error("cannot give the server its folder");
  }
  Start();
}

Server::~Server() {
  if (pid_ == 0) return;
  Signal(SIGCONT);
  Signal(SIGTERM);
  int status = 0;
  waitpid(pid_, &status, 0);
  EXPECT_EQ(status, 0) << "the server ended badly";
}

void Server::Start() {
  std::vector<std::string> words = {
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpuyard-server"),
      "--listen=" + address_,
      "--state-dir=" + (state_ / "state").string(),
      "--emulate-gpus=2",
      "--fixed-costs",
      "--drain-timeout=0"};
  words.insert(words.end(), flags_.begin(), flags_.end());
  if (user_) {
    // The capability lets that user run a build in a folder that only root can enter.
    const std::string id = std::to_string(*user_);
    words.insert(words.begin(),
                 {"setpriv", "--reuid=" + id, "--regid=" + id, "--clear-groups", "--pdeathsig=keep",
                  "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"});
  }
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const std::filesystem::path log = state_ / "log";

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  const UniqueFd output(ends[0]);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  close(ends[1]);
  std::string line;
  for (char next = 0; read(output.get(), &next, 1) == 1 && next != '\n';) line += next;
  constexpr std::string_view kReady = "listening on ";
  if (!line.starts_with(kReady)) {
    Kill();
    std::getline(std::ifstream(log), line, '\0');
    throw std::runtime_error(words[0] + " did not start: " + line);
  }
  address_ = line.substr(kReady.size());
}

Pool Server::Connect(const ConnectOptions& options) const {
  return Must(Pool::Connect(address_, options));
}

void Server::Signal(int signal) const {
  if (pid_ <= 0) return;
  kill(pid_, signal);
  if (signal == SIGSTOP) waitpid(pid_, nullptr, WUNTRACED);
}

void Server::Kill() {
  Signal(SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

Server& SharedServer() {
  if (!shared_server) shared_server = std::make_unique<Server>();
  return *shared_server;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

Tensor Filled(const Shape& shape, float value) {
  return Tensor::Of(shape, std::vector<float>(ElementCount(shape), value));
}

Tensor RandomBytes(const TensorType& type, unsigned seed) {
  Tensor tensor = Must(Tensor::Allocate(type));
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  std::mt19937_64 random(seed);
  for (size_t offset = 0; offset < bytes.size(); offset += 8) {
    const uint64_t word = random() & (type.dtype == DType::kBool ? 0x0101010101010101 : ~0ULL);
    std::memcpy(bytes.data() + offset, &word, std::min<size_t>(8, bytes.size() - offset));
  }
  return tensor;
}

bool Same(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() &&
         (a.bytes().empty() ||
          std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0);
}

std::vector<float> Floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

std::string DeviceOf(const Report& report, std::string_view node) {
  const auto entry = std::ranges::find(report.placement, node, &Placement::node);
  return entry == report.placement.end() ? "no such node" : entry->device;
}

int64_t LiveBytes(const Pool& pool) {
  int64_t bytes = 0;
  for (const Device& device : Must(pool.Devices()).devices) bytes += device.memory_live_bytes;
  return bytes;
}

bool IsIdle(const Pool& pool) {
  return std::ranges::all_of(Must(pool.Devices()).devices, [](const Device& device) {
    return device.jobs == 0 && device.memory_live_bytes == 0;
  });
}

Graph EndlessGraph() {
  const DeviceScope on("/gpu:0");
  const Node matrix = RandomUniform({2048, 2048}, {.high = 1.0 / 1024, .seed = 1});
  Node power = matrix;
  for (int i = 0; i < 2000; ++i) power = MatMul(matrix, power);
  return {{"power", power}};
}

}  // namespace gpuyard::test
