// Reference program A from the C++ client, beside a bare gRPC echo in another process. Both go over
// one loopback TCP connection, in alternating batches. For each case it prints the calls per second
// of all callers together, and then the median and the 99th percentile in seconds.
//
//   latency_bench ADDRESS GRAPH_FILE CALLERS

#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>
#include <mutex>
#include <thread>

#include "common/status_macros.h"
#include "gpuyard/gpuyard.h"
#include "gpuyard/v1/services.grpc.pb.h"

namespace gpuyard {
namespace {

// Any unary method with a string each way makes an echo.
class Echo final : public v1::DeviceService::CallbackService {
  grpc::ServerUnaryReactor* ListDevices(grpc::CallbackServerContext* context,
                                        const v1::ListDevicesRequest* request,
                                        v1::ListDevicesResponse* response) override {
    response->set_next_page_token(request->page_token());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

// Writes its port to `link`, and serves until that closes.
[[noreturn]] void ServeEcho(int link) {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  const std::unique_ptr<grpc::Server> server = builder.RegisterService(&echo).BuildAndStart();
  const bool told = write(link, &port, sizeof(port)) == sizeof(port);
  _exit(told && read(link, &port, 1) == 0 ? 0 : 1);
}

struct Case {
  std::string name;
  std::function<bool()> run;  // Whether the answer was right.
  std::vector<double> seconds;
  std::vector<double> rates;  // Of each batch.
};

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return Seconds(std::chrono::steady_clock::now() - start).count();
}

bool RunBatch(Case& it, int callers) {
  constexpr double kBatchSeconds = 0.2;
  const auto begin = std::chrono::steady_clock::now();
  const size_t before = it.seconds.size();
  std::mutex mutex;
  bool right = true;
  {
    std::vector<std::jthread> threads(callers);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        while (SecondsSince(begin) < kBatchSeconds) {
          const auto start = std::chrono::steady_clock::now();
          const bool answered = it.run();
          const std::lock_guard lock(mutex);
          it.seconds.push_back(SecondsSince(start));
          right = right && answered;
        }
      });
    }
  }
  it.rates.push_back(static_cast<double>(it.seconds.size() - before) / SecondsSince(begin));
  return right;
}

bool IsRight(const absl::StatusOr<Result>& result) {
  return result.ok() &&
         std::ranges::equal(result->outputs.at("sum").values<float>(), std::array{44, 56, 98, 128});
}

absl::Status Measure(int echo_port, const char* address, const char* graph_file, int callers) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto stub = v1::DeviceService::NewStub(grpc::CreateCustomChannel(
      "127.0.0.1:" + std::to_string(echo_port), grpc::InsecureChannelCredentials(), arguments));
  v1::ListDevicesRequest request;
  request.set_page_token(std::string(96, 'x'));
  const auto echo = [&] {
    grpc::ClientContext context;
    v1::ListDevicesResponse response;
    return stub->ListDevices(&context, request, &response).ok() &&
           response.next_page_token() == request.page_token();
  };
  ASSIGN_OR_RETURN(const Pool pool, Pool::Connect(address));
  ASSIGN_OR_RETURN(const Graph graph, Graph::FromFile(graph_file));
  ASSIGN_OR_RETURN(const PreparedGraph prepared, pool.Prepare(graph));
  // The peers' tiny job: the same sums with no pins, and the matrices sent on each call.
  Inputs inputs;
  const auto fed = [&](const char* name, const Shape& shape) {
    inputs.emplace(name, Tensor::Of<float>(shape, {1, 2, 3, 4, 5, 6}));
    return Input(name, DType::kFloat32);
  };
  const Node sum =
      MatMul(fed("a", {2, 3}), fed("b", {3, 2})) + MatMul(fed("c", {2, 3}), fed("d", {3, 2}));
  ASSIGN_OR_RETURN(const PreparedGraph unpinned, pool.Prepare({{"sum", sum}}));
  std::array<Case, 4> cases = {{{"echo", echo},
                                {"cpu", [&] { return IsRight(unpinned.Run(inputs)); }},
                                {"prepared", [&] { return IsRight(prepared.Run()); }},
                                {"sent", [&] { return IsRight(pool.Run(graph)); }}}};
  for (int batch = 0; batch <= 15; ++batch) {
    for (Case& it : cases) {
      if (!RunBatch(it, callers)) return absl::InternalError(it.name + " gave a wrong answer");
      if (batch == 0) it = {it.name, it.run};  // It only warmed up.
    }
  }
  for (Case& it : cases) {
    std::ranges::sort(it.seconds);
    std::ranges::sort(it.rates);
    const size_t count = it.seconds.size();
    std::cout << it.name << " " << it.rates[it.rates.size() / 2] << " " << it.seconds[count / 2]
              << " " << it.seconds[count * 99 / 100] << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpuyard

int main(int argc, char** argv) {
  std::array<int, 2> link{};
  if (argc != 4 || socketpair(AF_UNIX, SOCK_STREAM, 0, link.data()) != 0) return 2;
  // Before gRPC starts any thread.
  const bool is_child = fork() == 0;
  close(link[is_child ? 0 : 1]);
  if (is_child) gpuyard::ServeEcho(link[1]);
  int port = 0;
  if (read(link[0], &port, sizeof(port)) != sizeof(port)) return 1;
  const absl::Status status = gpuyard::Measure(port, argv[1], argv[2], std::stoi(argv[3]));
  close(link[0]);
  wait(nullptr);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
