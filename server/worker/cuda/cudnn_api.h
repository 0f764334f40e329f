// The little of cuDNN 9's C interface that we use. Its headers come only with the whole library,
// which is far larger than all else that a build needs.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace gpuyard::cudnn {

// Handles and descriptors alike.
using Object = struct Opaque*;

enum Status : int {
  kSuccess = 0,
  kNotInitialized = 1001,
  kBadParameter = 2000,
  kNotSupported = 3000,
  kInternalError = 4000
};
enum DataType : int { kFloat = 0, kHalf = 2, kBFloat16 = 9 };
enum Format : int { kChannelsLast = 1 };
enum Mode : int { kCrossCorrelation = 1 };
enum Math : int { kTensorCores = 1 };
enum Algorithm : int { kImplicitPrecomputedGemm = 1 };
enum Activation : int { kRelu = 1, kIdentity = 5 };
enum NanRule : int { kPropagateNan = 1 };

}  // namespace gpuyard::cudnn

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.
namespace gpuyard::cudnn {
extern "C" {

size_t cudnnGetVersion();
size_t cudnnGetCudartVersion();
const char* cudnnGetErrorString(Status status);
Status cudnnCreate(Object* handle);
Status cudnnDestroy(Object handle);
Status cudnnSetStream(Object handle, CUstream stream);

Status cudnnCreateTensorDescriptor(Object* tensor);
Status cudnnSetTensorNdDescriptorEx(Object tensor, Format format, DataType type, int rank,
                                    const int* sizes);
Status cudnnDestroyTensorDescriptor(Object tensor);
Status cudnnCreateFilterDescriptor(Object* filter);
Status cudnnSetFilterNdDescriptor(Object filter, DataType type, Format format, int rank,
                                  const int* sizes);
Status cudnnDestroyFilterDescriptor(Object filter);
Status cudnnCreateConvolutionDescriptor(Object* convolution);
Status cudnnSetConvolutionNdDescriptor(Object convolution, int rank, const int* pads,
                                       const int* strides, const int* dilations, Mode mode,
                                       DataType compute);
Status cudnnSetConvolutionMathType(Object convolution, Math math);
Status cudnnSetConvolutionGroupCount(Object convolution, int groups);
Status cudnnDestroyConvolutionDescriptor(Object convolution);
Status cudnnCreateActivationDescriptor(Object* activation);
Status cudnnSetActivationDescriptor(Object activation, Activation kind, NanRule rule,
                                    double ceiling);
Status cudnnDestroyActivationDescriptor(Object activation);

Status cudnnGetConvolutionForwardWorkspaceSize(Object handle, Object x, Object filter,
                                               Object convolution, Object y, Algorithm algorithm,
                                               size_t* bytes);
Status cudnnConvolutionForward(Object handle, const void* alpha, Object x_tensor, const void* x,
                               Object filter, const void* w, Object convolution,
                               Algorithm algorithm, void* workspace, size_t workspace_bytes,
                               const void* beta, Object y_tensor, void* y);
Status cudnnConvolutionBiasActivationForward(Object handle, const void* alpha, Object x_tensor,
                                             const void* x, Object filter, const void* w,
                                             Object convolution, Algorithm algorithm,
                                             void* workspace, size_t workspace_bytes,
                                             const void* beta, Object z_tensor, const void* z,
                                             Object bias_tensor, const void* bias,
                                             Object activation, Object y_tensor, void* y);

}  // extern "C"
}  // namespace gpuyard::cudnn
// NOLINTEND(readability-identifier-naming)
