// What products and pools need of oneDNN.
#pragma once

#include <absl/status/status.h>

#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

const dnnl::engine& OneDnnEngine();

absl::Status OneDnnStatus(dnnl_status_t status);

// Otherwise an environment variable could lower the precision.
dnnl::primitive_attr StrictAttributes();

// Of row-major float32s.
dnnl::memory::desc DenseFloats(const Shape& shape);

// What it allocates for itself.
int64_t OwnScratchBytes(const dnnl::primitive_desc_base& description);
// Whether oneDNN has more for it than its slow reference implementation, within bounded memory.
bool IsOptimised(const dnnl::primitive_desc_base& description);

// A window as lists, without a depth that does nothing.
struct WindowLists {
  explicit WindowLists(const Window& window);

  Shape input;
  Shape output;
  Shape taps;
  Shape strides;
  Shape gaps;  // Dilations less 1.
  Shape pads_begin;
  Shape pads_end;  // As far as the last window reaches.
};

Shape Joined(Shape first, const Shape& second);

// A primitive with its arguments' layouts. It is used by one thread at a time.
class OneDnnCall {
 public:
  struct Argument {
    int role;
    dnnl::memory::desc layout;
  };

  // It throws dnnl::error. An argument with no layout is left out, and its pointer is ignored.
  OneDnnCall(dnnl::primitive primitive, const std::vector<Argument>& arguments);

  // Takes a pointer for each argument, and returns when the work is done.
  absl::Status operator()(std::initializer_list<const void*> pointers) const;

 private:
  dnnl::primitive primitive_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace gpuyard::server
