// Scenarios in which a second process opens the first one's memory.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "scenarios/gpu.h"

namespace {

enum class Mistake { kNone, kFreeWhileOpen, kCloseWhileCopying, kReadWhileWriting, kWrite };

// One end of a line between the two processes. If either exits, so does the other.
class Line {
 public:
  explicit Line(int socket) : socket_(socket) {}

  template <typename T>
  void Send(const T& value) const {
    if (send(socket_, &value, sizeof value, MSG_NOSIGNAL) != sizeof value) std::_Exit(1);
  }

  template <typename T>
  T Receive() const {
    T value{};
    if (recv(socket_, &value, sizeof value, MSG_WAITALL) != sizeof value) std::_Exit(1);
    return value;
  }

 private:
  int socket_;
};

void ExportTo(const Line& line, Mistake mistake) {
  const Gpu gpu(0);
  const std::vector<float> values = {1, 2};
  CUdeviceptr data = 0;
  Check(cuMemAlloc(&data, 2 * sizeof(float)));
  Check(cuMemcpyHtoDAsync(data, values.data(), 2 * sizeof(float), gpu.stream));
  if (mistake != Mistake::kReadWhileWriting) Check(cuStreamSynchronize(gpu.stream));
  CUipcMemHandle handle;
  Check(cuIpcGetMemHandle(&handle, data));
  line.Send(handle);
  line.Receive<char>();
  Check(cuMemFree(data));
  line.Send('f');
}

void ImportFrom(const Line& line, Mistake mistake) {
  Gpu gpu(1);
  CUdeviceptr theirs = 0;
  Check(cuIpcOpenMemHandle(&theirs, line.Receive<CUipcMemHandle>(),
                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  const CUdeviceptr ours = gpu.Allocate(1);
  if (mistake == Mistake::kWrite) Check(cuMemcpyDtoDAsync(theirs, ours, sizeof(float), gpu.stream));
  Check(cuMemcpyDtoDAsync(ours, theirs + sizeof(float), sizeof(float), gpu.stream));
  if (mistake != Mistake::kCloseWhileCopying) Expect(gpu.Download(ours, 1), {2});
  if (mistake != Mistake::kFreeWhileOpen) Check(cuIpcCloseMemHandle(theirs));
  line.Send('c');
  line.Receive<char>();
}

std::function<void(bool)> SharingWith(Mistake planted) {
  return [planted](bool bug) {
    const Mistake mistake = bug ? planted : Mistake::kNone;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) std::_Exit(1);
    const bool is_child = fork() == 0;
    close(ends[is_child ? 0 : 1]);
    if (is_child) {
      ImportFrom(Line(ends[1]), mistake);
      std::_Exit(0);  // OpenMP's runtime forgets its memory in a fork, which would count as a leak.
    }
    ExportTo(Line(ends[0]), mistake);
    int status = 0;
    if (wait(&status) < 0 || status != 0) std::_Exit(1);
  };
}

}  // namespace

Scenarios IpcScenarios() {
  return {{"ipc-free", SharingWith(Mistake::kFreeWhileOpen)},
          {"ipc-close", SharingWith(Mistake::kCloseWhileCopying)},
          {"ipc-wait", SharingWith(Mistake::kReadWhileWriting)},
          {"ipc-write", SharingWith(Mistake::kWrite)}};
}
