// libcuda: graphs that are captured from one stream.
#include <cuda.h>

#include <utility>

#include "model/streams.h"

using namespace standin;

namespace {

struct Graph : Resource {
  static constexpr char kKind[] = "graph";
  std::string Describe() const override { return "a graph"; }

  std::vector<Captured> nodes;
};

struct ExecutableGraph : Resource {
  static constexpr char kKind[] = "executable graph";
  std::string Describe() const override { return "an executable graph"; }

  std::vector<Captured> nodes;
};

}  // namespace

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Call(__func__, [&] {
    const auto stream = Find<Stream>(handle);
    Require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "only the relaxed mode is modelled");
    Require(!stream->capture.has_value(), "the stream is being captured already");
    stream->capture.emplace();
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* id) {
  return Call(__func__, [&] {
    const auto stream = Find<Stream>(handle);
    if (!stream->capture.has_value()) Violation(CUDA_ERROR_ILLEGAL_STATE, "nothing is captured");
    auto graph = std::make_shared<Graph>();
    graph->nodes = *std::move(stream->capture);
    stream->capture.reset();
    Output(id) = Register<CUgraph>(graph);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* id, CUgraph graph, unsigned long long flags) {
  return Call(__func__, [&] {
    Require(flags == 0, "no flags are modelled");
    auto executable = std::make_shared<ExecutableGraph>();
    executable->nodes = Find<Graph>(graph)->nodes;
    Output(id) = Register<CUgraphExec>(executable);
  });
}

CUresult cuGraphLaunch(CUgraphExec id, CUstream handle) {
  return Call(__func__, [&] {
    const auto stream = FindStream(handle);
    const auto graph = Find<ExecutableGraph>(id);
    for (const Captured& node : graph->nodes) {
      for (const Access& access : node.work.accesses) {
        Require(!access.block || BlockAround(access.block->address) == access.block,
                node.work.name + " uses memory that was freed after it was captured");
      }
    }
    Count(stream->context->gpu, &Totals::replays);
    for (const auto& [counter, work] : graph->nodes) {
      counter == nullptr ? Enqueue(stream, work) : Launch(stream, counter, work);
    }
  });
}

CUresult cuGraphDestroy(CUgraph id) {
  return Call(__func__, [&] {
    Find<Graph>(id);
    Unregister(id);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec id) {
  return Call(__func__, [&] {
    Find<ExecutableGraph>(id);
    Unregister(id);
  });
}
