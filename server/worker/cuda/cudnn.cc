#include "server/worker/cuda/cudnn.h"

#include <limits>

#include "common/status_macros.h"
#include "server/base/log.h"
#include "server/worker/cuda/conv.h"

namespace gpuyard::server {
namespace {

// cuDNN pads both ends of an axis alike.
bool SuitsCudnn(const ConvKernel& kernel) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  const auto is_plain = [](const WindowAxis& axis) {
    const int64_t room = axis.input + 2 * axis.pad_begin - (axis.taps - 1) * axis.dilation - 1;
    return room >= 0 && axis.output == room / axis.stride + 1 &&
           std::max({room, axis.stride, axis.dilation}) <= kMost;
  };
  return std::ranges::all_of(kernel.window, is_plain) && ConvCounts(kernel).largest <= kMost &&
         (kernel.has_bias || kernel.epilogue == Epilogue());
}

class CudnnConv {
 public:
  CudnnConv(Gpu& gpu, Cudnn& cudnn, const ConvKernel& kernel)
      : gpu_(gpu), handle_(cudnn.handle()), cudnn_(cudnn.library()), kernel_(kernel) {}
  CudnnConv(const CudnnConv&) = delete;

  ~CudnnConv() {
    for (cudnn::Object tensor : {x_, y_, bias_}) {
      if (tensor != nullptr) cudnn_.cudnnDestroyTensorDescriptor(tensor);
    }
    if (filter_ != nullptr) cudnn_.cudnnDestroyFilterDescriptor(filter_);
    if (convolution_ != nullptr) cudnn_.cudnnDestroyConvolutionDescriptor(convolution_);
    if (activation_ != nullptr) cudnn_.cudnnDestroyActivationDescriptor(activation_);
  }

  absl::Status Describe() {
    const cudnn::DataType type = kernel_.dtype == DType::kFloat32   ? cudnn::kFloat
                                 : kernel_.dtype == DType::kFloat16 ? cudnn::kHalf
                                                                    : cudnn::kBFloat16;
    const auto describe = [&](cudnn::Object& tensor, const std::vector<int>& sizes) {
      RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnCreateTensorDescriptor, &tensor));
      return GPUYARD_CALL(cudnn_, cudnnSetTensorNdDescriptorEx, tensor, cudnn::kChannelsLast, type,
                          std::ssize(sizes), sizes.data());
    };
    RETURN_IF_ERROR(describe(x_, Sizes({kernel_.batch, kernel_.in_channels}, &WindowAxis::input)));
    RETURN_IF_ERROR(
        describe(y_, Sizes({kernel_.batch, kernel_.out_channels}, &WindowAxis::output)));
    const std::vector<int> filter =
        Sizes({kernel_.out_channels, kernel_.in_channels / kernel_.groups}, &WindowAxis::taps);
    std::vector<int> bias(filter.size(), 1);
    bias[1] = filter[0];
    RETURN_IF_ERROR(describe(bias_, bias));
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnCreateFilterDescriptor, &filter_));
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnSetFilterNdDescriptor, filter_, type,
                                 cudnn::kChannelsLast, std::ssize(filter), filter.data()));
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnCreateConvolutionDescriptor, &convolution_));
    RETURN_IF_ERROR(GPUYARD_CALL(
        cudnn_, cudnnSetConvolutionNdDescriptor, convolution_, std::ssize(filter) - 2,
        Sizes({}, &WindowAxis::pad_begin).data(), Sizes({}, &WindowAxis::stride).data(),
        Sizes({}, &WindowAxis::dilation).data(), cudnn::kCrossCorrelation, cudnn::kFloat));
    RETURN_IF_ERROR(
        GPUYARD_CALL(cudnn_, cudnnSetConvolutionMathType, convolution_, cudnn::kTensorCores));
    RETURN_IF_ERROR(
        GPUYARD_CALL(cudnn_, cudnnSetConvolutionGroupCount, convolution_, kernel_.groups));
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnCreateActivationDescriptor, &activation_));
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnSetActivationDescriptor, activation_,
                                 kernel_.epilogue.relu ? cudnn::kRelu : cudnn::kIdentity,
                                 cudnn::kPropagateNan, 0));
    size_t needed = 0;
    RETURN_IF_ERROR(GPUYARD_CALL(cudnn_, cudnnGetConvolutionForwardWorkspaceSize, handle_, x_,
                                 filter_, convolution_, y_, kAlgorithm, &needed));
    if (std::cmp_less_equal(needed, gpu_.unfolded().bytes())) return absl::OkStatus();
    return absl::UnimplementedError("cuDNN needs too large a workspace");
  }

  absl::Status Run(const Launch& launch, double scale) {
    ASSIGN_OR_RETURN(std::byte* const workspace, gpu_.unfolded().Get(launch.lane));
    const auto alpha = static_cast<float>(scale);
    const float beta = kernel_.epilogue.has_residual ? 1 : 0;
    if (!kernel_.has_bias) {
      return GPUYARD_CALL(cudnn_, cudnnConvolutionForward, handle_, &alpha, x_, launch.inputs[0],
                          filter_, launch.inputs[1], convolution_, kAlgorithm, workspace,
                          gpu_.unfolded().bytes(), &beta, y_, launch.output);
    }
    return GPUYARD_CALL(cudnn_, cudnnConvolutionBiasActivationForward, handle_, &alpha, x_,
                        launch.inputs[0], filter_, launch.inputs[1], convolution_, kAlgorithm,
                        workspace, gpu_.unfolded().bytes(), &beta, y_,
                        kernel_.epilogue.has_residual ? launch.inputs[3] : launch.output, bias_,
                        launch.inputs[2], activation_, y_, launch.output);
  }

 private:
  // It is the one that every epilogue takes, and choosing by timing would let results vary.
  static constexpr cudnn::Algorithm kAlgorithm = cudnn::kImplicitPrecomputedGemm;

  // cuDNN's best kernels are for two dimensions, so a depth that does nothing is left out.
  std::vector<int> Sizes(std::initializer_list<int64_t> first, int64_t WindowAxis::* size) const {
    std::vector<int> sizes(first.begin(), first.end());
    const size_t skipped = kernel_.window[0] == WindowAxis() ? 1 : 0;
    for (const WindowAxis& axis : std::span(kernel_.window).subspan(skipped)) {
      sizes.push_back(static_cast<int>(axis.*size));
    }
    return sizes;
  }

  Gpu& gpu_;
  cudnn::Object handle_;
  const CudnnLibrary& cudnn_;
  const ConvKernel kernel_;
  cudnn::Object x_ = nullptr;
  cudnn::Object y_ = nullptr;
  cudnn::Object bias_ = nullptr;
  cudnn::Object filter_ = nullptr;
  cudnn::Object convolution_ = nullptr;
  cudnn::Object activation_ = nullptr;
};

}  // namespace

Cudnn::~Cudnn() {
  if (handle_ != nullptr) library_.cudnnDestroy(handle_);
}

bool Cudnn::Start() {
  const auto start = [this]() -> absl::Status {
    ASSIGN_OR_RETURN(library_, LoadCudnn(cuda_major_));
    cudnn::Object made = nullptr;
    RETURN_IF_ERROR(GPUYARD_CALL(library_, cudnnCreate, &made));
    handle_ = made;
    return GPUYARD_CALL(library_, cudnnSetStream, handle_, gpu_.StreamOf(Lane::kCompute).handle());
  };
  if (!started_.has_value()) {
    const absl::Status status = start();
    if (!status.ok()) LogInfo("convolutions run without cuDNN", {{"cause", status.message()}});
    started_ = status.ok();
  }
  return *started_;
}

LibraryKernel MakeCudnnConv(Gpu& gpu, Cudnn& cudnn, const ConvKernel& kernel) {
  if (!SuitsCudnn(kernel)) return nullptr;
  auto conv = std::make_shared<CudnnConv>(gpu, cudnn, kernel);
  if (!conv->Describe().ok()) return nullptr;
  return [conv](const Launch& launch, double scale) { return conv->Run(launch, scale); };
}

}  // namespace gpuyard::server
