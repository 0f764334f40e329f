// cuDNN: forward convolutions with their channels last, by plain loops.
#include <algorithm>
#include <array>

#include "model/floats.h"
#include "model/machine.h"
#include "model/streams.h"
#include "server/worker/cuda/cudnn_api.h"

using namespace standin;

namespace gpuyard::cudnn {
namespace {

constexpr size_t kWorkspaceBytes = 1 << 20;

struct Handle : Resource {
  static constexpr char kKind[] = "cuDNN handle";
  std::string Describe() const override { return "a cuDNN handle"; }

  CUstream stream = nullptr;
};

// Depth, height and width.
using Axes = std::array<int64_t, 3>;

// Of a tensor or a filter, whose first axis is the images or the filters.
struct Layout {
  cudaDataType type = CUDA_R_32F;
  int64_t count = 0, channels = 0;
  Axes size = {1, 1, 1};

  int64_t Volume() const { return size[0] * size[1] * size[2]; }
  int64_t Elements() const { return count * channels * Volume(); }
};

struct Sweep {
  Axes pad = {0, 0, 0}, stride = {1, 1, 1}, dilation = {1, 1, 1};
  int64_t groups = 1;
};

struct Descriptor : Resource {
  static constexpr char kKind[] = "cuDNN descriptor";
  std::string Describe() const override { return "a cuDNN descriptor"; }

  Layout layout;
  Sweep sweep;
  bool relu = false;
};

Status CudnnCall(const char* name, const std::function<void()>& body) {
  const CUresult result = Call(name, body);
  return result == CUDA_SUCCESS               ? kSuccess
         : result == CUDA_ERROR_NOT_SUPPORTED ? kNotSupported
         : result == CUDA_ERROR_INVALID_VALUE ? kBadParameter
                                              : kInternalError;
}

template <typename T>
Status Create(const char* name, Object* id) {
  return CudnnCall(name, [&] { Output(id) = Register<Object>(std::make_shared<T>()); });
}

template <typename T>
Status Destroy(const char* name, Object id) {
  return CudnnCall(name, [&] {
    Find<T>(id);
    Unregister(id);
  });
}

void SetAxes(Axes& axes, int rank, const int* values) {
  Require(rank == 2 || rank == 3, "a convolution has two or three dimensions");
  std::copy_backward(values, values + rank, axes.end());
}

Status SetLayout(const char* name, Object id, cudnn::Format format, DataType type, int rank,
                 const int* sizes) {
  return CudnnCall(name, [&] {
    Require(format == kChannelsLast, "the format is not modelled");
    Layout& layout = Find<Descriptor>(id)->layout;
    layout = {type == kFloat  ? CUDA_R_32F
              : type == kHalf ? CUDA_R_16F
                              : CUDA_R_16BF,
              sizes[0], sizes[1]};
    SetAxes(layout.size, rank - 2, sizes + 2);
  });
}

struct Convolution {
  Layout x, w, y;
  Sweep sweep;
  Access in, weights, bias, residual, out;
  float alpha = 1, beta = 0;
  bool relu = false, keeps_nan = false;

  float At(const Access& access, int64_t index) const {
    return static_cast<float>(Read(y.type, access.Bytes() + index * SizeOf(y.type)));
  }

  std::vector<float> Operand(const Access& access, const Layout& layout) const {
    std::vector<float> values(layout.Elements());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = RoundToTf32(At(access, i));
    return values;
  }

  // -1 in the padding.
  int64_t InputPosition(int64_t output, int64_t tap) const {
    int64_t position = 0, scale = 1;
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t at = output % y.size[axis] * sweep.stride[axis] - sweep.pad[axis] +
                         tap % w.size[axis] * sweep.dilation[axis];
      if (at < 0 || at >= x.size[axis]) return -1;
      position += at * scale;
      scale *= x.size[axis];
      output /= y.size[axis];
      tap /= w.size[axis];
    }
    return output * scale + position;
  }

  void Run() const {
    const std::vector<float> left = Operand(in, x), right = Operand(weights, w);
    const std::vector<float> zeros(x.channels);
    for (int64_t output = 0; output < y.count * y.Volume(); ++output) {
      std::vector<float> sums(y.channels);
      for (int64_t tap = 0; tap < w.Volume(); ++tap) {
        const int64_t position = InputPosition(output, tap);
        const float* pixel = position < 0 ? zeros.data() : &left[position * x.channels];
        for (int64_t filter = 0; filter < y.channels; ++filter) {
          const float* group = pixel + filter / (y.channels / sweep.groups) * w.channels;
          const float* weight = &right[(filter * w.Volume() + tap) * w.channels];
          for (int64_t i = 0; i < w.channels; ++i) sums[filter] += group[i] * weight[i];
        }
      }
      for (int64_t filter = 0; filter < y.channels; ++filter) {
        const int64_t index = output * y.channels + filter;
        const float value = alpha * sums[filter] + (bias.block ? At(bias, filter) : 0) +
                            (beta != 0 ? beta * At(residual, index) : 0);
        Write(y.type, relu ? Relu(value, keeps_nan) : value, out.Bytes() + index * SizeOf(y.type));
      }
    }
  }
};

Convolution ConvolutionOf(Object x, Object w, Object convolution, Object y, Algorithm algorithm) {
  Require(algorithm == kImplicitPrecomputedGemm, "the algorithm is not modelled");
  Convolution it = {Find<Descriptor>(x)->layout, Find<Descriptor>(w)->layout,
                    Find<Descriptor>(y)->layout, Find<Descriptor>(convolution)->sweep};
  bool fits = it.x.count == it.y.count && it.w.count == it.y.channels &&
              it.w.channels * it.sweep.groups == it.x.channels;
  for (int i = 0; i < 3; ++i) {
    const int64_t reach = (it.w.size[i] - 1) * it.sweep.dilation[i] + 1;
    fits &= it.y.size[i] == (it.x.size[i] + 2 * it.sweep.pad[i] - reach) / it.sweep.stride[i] + 1;
  }
  Require(fits, "the descriptors do not fit together");
  return it;
}

}  // namespace

size_t cudnnGetVersion() { return 91900; }
size_t cudnnGetCudartVersion() { return 12090; }
const char* cudnnGetErrorString(Status status) {
  return status == kNotSupported ? "CUDNN_STATUS_NOT_SUPPORTED" : "a cuDNN error";
}

Status cudnnCreate(Object* id) {
  return Setting("STANDIN_CUDNN") == "absent" ? kNotInitialized : Create<Handle>(__func__, id);
}
Status cudnnDestroy(Object id) { return Destroy<Handle>(__func__, id); }
Status cudnnSetStream(Object id, CUstream stream) {
  return CudnnCall(__func__, [&] { Find<Handle>(id)->stream = stream; });
}

Status cudnnCreateTensorDescriptor(Object* id) { return Create<Descriptor>(__func__, id); }
Status cudnnCreateFilterDescriptor(Object* id) { return Create<Descriptor>(__func__, id); }
Status cudnnCreateConvolutionDescriptor(Object* id) { return Create<Descriptor>(__func__, id); }
Status cudnnCreateActivationDescriptor(Object* id) { return Create<Descriptor>(__func__, id); }
Status cudnnDestroyTensorDescriptor(Object id) { return Destroy<Descriptor>(__func__, id); }
Status cudnnDestroyFilterDescriptor(Object id) { return Destroy<Descriptor>(__func__, id); }
Status cudnnDestroyConvolutionDescriptor(Object id) { return Destroy<Descriptor>(__func__, id); }
Status cudnnDestroyActivationDescriptor(Object id) { return Destroy<Descriptor>(__func__, id); }

Status cudnnSetTensorNdDescriptorEx(Object id, cudnn::Format format, DataType type, int rank,
                                    const int* sizes) {
  return SetLayout(__func__, id, format, type, rank, sizes);
}

Status cudnnSetFilterNdDescriptor(Object id, DataType type, cudnn::Format format, int rank,
                                  const int* sizes) {
  return SetLayout(__func__, id, format, type, rank, sizes);
}

Status cudnnSetConvolutionNdDescriptor(Object id, int rank, const int* pads, const int* strides,
                                       const int* dilations, Mode mode, DataType compute) {
  return CudnnCall(__func__, [&] {
    Require(mode == kCrossCorrelation && compute == kFloat, "the mode or type is not modelled");
    Sweep& sweep = Find<Descriptor>(id)->sweep;
    SetAxes(sweep.pad, rank, pads);
    SetAxes(sweep.stride, rank, strides);
    SetAxes(sweep.dilation, rank, dilations);
  });
}

Status cudnnSetConvolutionMathType(Object id, Math math) {
  return CudnnCall(__func__, [&] {
    Find<Descriptor>(id);
    Require(math == kTensorCores, "only the tensor cores are modelled");
  });
}

Status cudnnSetConvolutionGroupCount(Object id, int groups) {
  return CudnnCall(__func__, [&] { Find<Descriptor>(id)->sweep.groups = groups; });
}

Status cudnnSetActivationDescriptor(Object id, Activation kind, NanRule /*rule*/,
                                    double /*ceiling*/) {
  return CudnnCall(__func__, [&] { Find<Descriptor>(id)->relu = kind == kRelu; });
}

Status cudnnGetConvolutionForwardWorkspaceSize(Object handle, Object x, Object w,
                                               Object convolution, Object y, Algorithm algorithm,
                                               size_t* bytes) {
  return CudnnCall(__func__, [&] {
    Find<Handle>(handle);
    ConvolutionOf(x, w, convolution, y, algorithm);
    Output(bytes) = kWorkspaceBytes;
  });
}

Status cudnnConvolutionBiasActivationForward(Object handle, const void* alpha, Object x_tensor,
                                             const void* x, Object filter, const void* w,
                                             Object convolution, Algorithm algorithm,
                                             void* workspace, size_t workspace_bytes,
                                             const void* beta, Object /*z_tensor*/, const void* z,
                                             Object /*bias_tensor*/, const void* bias,
                                             Object activation, Object y_tensor, void* y) {
  return CudnnCall(__func__, [&] {
    using enum Access::Mode;
    CUstream stream = Find<Handle>(handle)->stream;
    Convolution it = ConvolutionOf(x_tensor, filter, convolution, y_tensor, algorithm);
    const auto locate = [&](const char* role, const void* at, int64_t elements, Access::Mode mode) {
      Require(reinterpret_cast<uintptr_t>(at) % 16 == 0, std::string(role) + " is misaligned");
      return DeviceAccess(role, reinterpret_cast<uintptr_t>(at), elements * SizeOf(it.y.type),
                          mode);
    };
    Require(workspace_bytes >= kWorkspaceBytes, "the workspace is too small");
    it.in = locate("x", x, it.x.Elements(), kRead);
    it.weights = locate("w", w, it.w.Elements(), kRead);
    it.residual = locate("z", z, it.y.Elements(), kRead);
    it.out = locate("y", y, it.y.Elements(), kWrite);
    if (bias != nullptr) it.bias = locate("the bias", bias, it.y.channels, kRead);
    Require(!it.out.ConflictsWith(it.in), "y overlaps x");
    it.alpha =
        *static_cast<const float*>(alpha) * (Setting("STANDIN_CUDNN") == "wrong" ? 2.F : 1.F);
    it.beta = *static_cast<const float*>(beta);
    it.relu = activation != nullptr && Find<Descriptor>(activation)->relu;
    it.keeps_nan = ReluKeepsNan();
    Launch(FindStream(stream), &Totals::gemms,
           {.name = "a convolution",
            .accesses = {it.in, it.weights, it.bias, it.residual, it.out,
                         locate("the workspace", workspace, 1, kWrite)},
            .run = [it] { it.Run(); }});
  });
}

Status cudnnConvolutionForward(Object handle, const void* alpha, Object x_tensor, const void* x,
                               Object filter, const void* w, Object convolution,
                               Algorithm algorithm, void* workspace, size_t workspace_bytes,
                               const void* beta, Object y_tensor, void* y) {
  return cudnnConvolutionBiasActivationForward(handle, alpha, x_tensor, x, filter, w, convolution,
                                               algorithm, workspace, workspace_bytes, beta,
                                               y_tensor, y, nullptr, nullptr, nullptr, y_tensor, y);
}

}  // namespace gpuyard::cudnn
