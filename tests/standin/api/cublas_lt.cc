// cuBLASLt: single products with an epilogue. The real libcublas brings these along; ours has them.
#include <cublasLt.h>

#include <cstring>

#include "api/product.h"

using namespace standin;

namespace {

struct Operation : Resource {
  static constexpr char kKind[] = "cuBLASLt operation";
  std::string Describe() const override { return "a cuBLASLt operation"; }

  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cublasOperation_t on_a = CUBLAS_OP_N;
  cublasOperation_t on_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout : Resource {
  static constexpr char kKind[] = "cuBLASLt layout";
  std::string Describe() const override { return "a cuBLASLt layout"; }

  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0, columns = 0, leading = 0;
};

// The algorithm that the heuristic gives takes every liberty that the preference left it.
struct Liberties {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t a_alignment = 256;
  uint32_t b_alignment = 256;
  uint32_t c_alignment = 256;
  uint32_t d_alignment = 256;
};

struct Preference : Resource {
  static constexpr char kKind[] = "cuBLASLt preference";
  std::string Describe() const override { return "a cuBLASLt preference"; }

  Liberties liberties;
};

template <typename T>
void Assign(T& attribute, const void* value, size_t size) {
  Require(value != nullptr && size == sizeof(T), "the attribute has another size");
  std::memcpy(static_cast<void*>(&attribute), value, size);
}

template <typename T>
cublasStatus_t Destroy(const char* name, const void* id) {
  return BlasCall(name, [&] {
    Find<T>(id);
    Unregister(id);
  });
}

void RequireAligned(const char* name, const void* address, uintptr_t alignment) {
  Require(reinterpret_cast<uintptr_t>(address) % alignment == 0,
          Format("%s is less aligned than the algorithm expects", name));
}

Product ProductOf(const Operation& operation, const Layout& a, const Layout& b, const Layout& c) {
  const bool a_is_plain = operation.on_a == CUBLAS_OP_N;
  const bool b_is_plain = operation.on_b == CUBLAS_OP_N;
  const int64_t k = a_is_plain ? a.columns : a.rows;
  Require(c.rows == (a_is_plain ? a.rows : a.columns) && k == (b_is_plain ? b.rows : b.columns) &&
              c.columns == (b_is_plain ? b.columns : b.rows),
          "the layouts do not fit together");
  const bool has_bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                        operation.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  const bool relu = operation.epilogue == CUBLASLT_EPILOGUE_RELU ||
                    operation.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  Require(has_bias || relu || operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
          "the epilogue is not modelled");
  Require(has_bias == (operation.bias != nullptr), "the bias does not go with the epilogue");
  RequireAligned("the bias", operation.bias, 16);
  return {.m = c.rows,
          .n = c.columns,
          .k = k,
          .a = {nullptr, a.type, a.leading, 0, operation.on_a},
          .b = {nullptr, b.type, b.leading, 0, operation.on_b},
          .c = {nullptr, c.type, c.leading},
          .bias = operation.bias,
          .compute = operation.compute,
          .relu = relu};
}

}  // namespace

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* id, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return BlasCall(__func__, [&] {
    Require(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F),
            "the scale type does not go with the compute type");
    auto operation = std::make_shared<Operation>();
    operation->compute = compute;
    Output(id) = Register<cublasLtMatmulDesc_t>(operation);
  });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t id,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  return BlasCall(__func__, [&] {
    Operation& operation = *Find<Operation>(id);
    if (name == CUBLASLT_MATMUL_DESC_TRANSA) return Assign(operation.on_a, value, size);
    if (name == CUBLASLT_MATMUL_DESC_TRANSB) return Assign(operation.on_b, value, size);
    if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return Assign(operation.epilogue, value, size);
    Require(name == CUBLASLT_MATMUL_DESC_BIAS_POINTER, "the attribute is not modelled");
    Assign(operation.bias, value, size);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* id, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return BlasCall(__func__, [&] {
    auto layout = std::make_shared<Layout>();
    layout->type = type;
    layout->rows = rows;
    layout->columns = columns;
    layout->leading = leading;
    Output(id) = Register<cublasLtMatrixLayout_t>(layout);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* id) {
  return BlasCall(__func__, [&] {
    Output(id) = Register<cublasLtMatmulPreference_t>(std::make_shared<Preference>());
  });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t id,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  return BlasCall(__func__, [&] {
    auto& [workspace_bytes, reductions, a_alignment, b_alignment, c_alignment, d_alignment] =
        Find<Preference>(id)->liberties;
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return Assign(workspace_bytes, value, size);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return Assign(reductions, value, size);
    if (name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) return Assign(a_alignment, value, size);
    if (name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES) return Assign(c_alignment, value, size);
    if (name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) return Assign(d_alignment, value, size);
    Require(name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, "the attribute is not modelled");
    Assign(b_alignment, value, size);
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t id) {
  return Destroy<Operation>(__func__, id);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t id) {
  return Destroy<Layout>(__func__, id);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t id) {
  return Destroy<Preference>(__func__, id);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return BlasCall(__func__, [&] {
    Find<BlasHandle>(handle);
    Require(c == d, "only one layout for C and D is modelled");
    Require(wanted > 0, "no result is wanted");
    const Liberties& liberties = Find<Preference>(preference)->liberties;
    const Product product = ProductOf(*Find<Operation>(operation), *Find<Layout>(a),
                                      *Find<Layout>(b), *Find<Layout>(c));
    Output(found) = IsSupported(product) ? 1 : 0;
    if (*found == 0) return;
    Output(results) = {.workspaceSize = liberties.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results->algo, &liberties, sizeof liberties);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return BlasCall(__func__, [&] {
    Find<BlasHandle>(handle);
    Require(c_layout == d_layout, "only one layout for C and D is modelled");
    Liberties liberties;
    Assign(liberties, algorithm, sizeof liberties);
    Require(liberties.a_alignment > 0, "the algorithm did not come from the heuristic");
    Require(workspace_bytes >= liberties.workspace_bytes, "the workspace is too small");
    RequireAligned("A", a, liberties.a_alignment);
    RequireAligned("B", b, liberties.b_alignment);
    RequireAligned("C", c, liberties.c_alignment);
    RequireAligned("D", d, liberties.d_alignment);
    RequireAligned("the workspace", workspace, 256);
    Product product = ProductOf(*Find<Operation>(operation), *Find<Layout>(a_layout),
                                *Find<Layout>(b_layout), *Find<Layout>(c_layout));
    product.a.address = a;
    product.b.address = b;
    product.c.address = d;
    product.addend = c == d ? nullptr : c;
    product.alpha = alpha;
    product.beta = beta;
    product.rounds_partial_sums =
        (liberties.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
    product.workspace = workspace;
    product.workspace_bytes = workspace_bytes;
    QueueProduct(product, stream);
  });
}
