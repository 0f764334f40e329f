#include "server/worker/cpu/onednn.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "common/status_macros.h"
#include "server/protocol/scratch_limits.h"

namespace gpuyard::server {

const dnnl::engine& OneDnnEngine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

absl::Status OneDnnStatus(dnnl_status_t status) {
  if (status == dnnl_success) return absl::OkStatus();
  return {status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                       : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN: ", dnnl_status2str(status))};
}

dnnl::primitive_attr StrictAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

dnnl::memory::desc DenseFloats(const Shape& shape) {
  return {shape, dnnl::memory::data_type::f32, Strides()};
}

int64_t OwnScratchBytes(const dnnl::primitive_desc_base& description) {
  return description.query_s64(dnnl::query::memory_consumption_s64);
}

bool IsOptimised(const dnnl::primitive_desc_base& description) {
  return !absl::StartsWith(description.impl_info_str(), "ref") &&
         OwnScratchBytes(description) <= kMostCopyScratchBytes;
}

WindowLists::WindowLists(const Window& window) {
  for (const WindowAxis& axis : std::span(window).subspan(window[0] == WindowAxis() ? 1 : 0)) {
    input.push_back(axis.input);
    output.push_back(axis.output);
    taps.push_back(axis.taps);
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    pads_begin.push_back(axis.pad_begin);
    const int64_t reach = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
    pads_end.push_back(std::max<int64_t>(reach - axis.pad_begin - axis.input, 0));
  }
}

Shape Joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

OneDnnCall::OneDnnCall(dnnl::primitive primitive, const std::vector<Argument>& arguments)
    : primitive_(std::move(primitive)) {
  for (const auto& [role, layout] : arguments) {
    memories_.emplace_back(layout, OneDnnEngine(), nullptr);
    if (!layout.is_zero()) arguments_.push_back({role, memories_.back().get()});
  }
}

absl::Status OneDnnCall::operator()(std::initializer_list<const void*> pointers) const {
  thread_local const dnnl::stream stream(OneDnnEngine());
  const dnnl::memory* memory = memories_.data();
  for (const void* pointer : pointers) {
    RETURN_IF_ERROR(
        OneDnnStatus(dnnl_memory_set_data_handle(memory++->get(), const_cast<void*>(pointer))));
  }
  RETURN_IF_ERROR(OneDnnStatus(dnnl_primitive_execute(
      primitive_.get(), stream.get(), static_cast<int>(arguments_.size()), arguments_.data())));
  return OneDnnStatus(dnnl_stream_wait(stream.get()));
}

}  // namespace gpuyard::server
