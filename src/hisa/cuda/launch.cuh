// This header holds the host's side of the kernels: errors, launches and the choice of format.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/queries.cuh"

namespace piton::hisa::cuda {

constexpr int kMaxSharedBytes = 227 * 1024;

// A failure is thrown inside the library. The C interface catches it and returns its text.
struct Failure {
  const char* text;
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Failure{cudaGetErrorString(status)};
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

inline int multiprocessors() {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, current_device()));
  return count;
}

// `Launch` starts a kernel with programmatic dependent launch, so it may overlap the previous
// kernel in the stream. Every kernel must therefore call `wait_for_previous_kernel`.
class Launch {
 public:
  Launch(dim3 grid, int threads, size_t shared_bytes, cudaStream_t stream)
      : config_{grid, dim3(threads), shared_bytes, stream, attributes_, 1} {
    attributes_[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes_[0].val.programmaticStreamSerializationAllowed = 1;
  }
  Launch(const Launch&) = delete;

  Launch& in_clusters_of(unsigned size) {
    attributes_[1].id = cudaLaunchAttributeClusterDimension;
    attributes_[1].val.clusterDim = {size, 1, 1};
    config_.numAttrs = 2;
    return *this;
  }

  const cudaLaunchConfig_t* config() const { return &config_; }

  template <class... Parameters, class... Arguments>
  void operator()(void (*kernel)(Parameters...), const Arguments&... arguments) const {
    check(cudaLaunchKernelEx(&config_, kernel, arguments...));
  }

 private:
  cudaLaunchAttribute attributes_[2] = {};
  cudaLaunchConfig_t config_;
};

template <class Kernel>
void allow_shared_bytes(Kernel kernel, int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

// Calls `visit` with the smallest `Format` that holds the queries.
template <class Visit>
auto with_format(const Request& request, Visit visit) {
  const bool few = request.heads <= 32;
  switch (request.query_dtype) {
    case Dtype::kFp8:
      return few ? visit(Format<Dtype::kFp8, 32>{}) : visit(Format<Dtype::kFp8, 64>{});
    case Dtype::kFp16:
      return few ? visit(Format<Dtype::kFp16, 32>{}) : visit(Format<Dtype::kFp16, 64>{});
    case Dtype::kBf16:
      return few ? visit(Format<Dtype::kBf16, 32>{}) : visit(Format<Dtype::kBf16, 64>{});
    default: throw Failure{"queries must be fp8, fp16 or bf16"};
  }
}

void pool(const KeyLayout& keys, int last_tokens, cudaStream_t stream);

int64_t prefill_workspace_bytes(const Problem& problem);
void prefill(const Problem& problem, void* workspace, cudaStream_t stream);

int64_t decode_workspace_bytes(const Problem& problem);
void decode(const Problem& problem, void* workspace, cudaStream_t stream);

}  // namespace piton::hisa::cuda
