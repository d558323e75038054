#include "hisa/cuda/api.h"

#include "hisa/cuda/launch.cuh"

namespace piton::hisa::cuda {
namespace {

// Chooses between the two schedules. Prefill processes queries in groups, which pays off once there
// are more queries than SMs and several queries share a sequence.
bool is_prefill(const Request& request) {
  return request.count > multiprocessors() && request.count / 2 >= request.keys.sequences;
}

// Runs `work`, and turns a `Failure` into the text that the C interface returns.
template <class Work>
const char* report(Work work) {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    return failure.text;
  }
}

}  // namespace

const char* piton_hisa_probe() {
  return report([] { multiprocessors(); });
}

const char* piton_hisa_pool(const Keys* keys, int32_t last_tokens, void* stream) {
  return report([&] { pool(KeyLayout(*keys), last_tokens, static_cast<cudaStream_t>(stream)); });
}

const char* piton_hisa_workspace_bytes(const Request* request, int64_t* bytes) {
  return report([&] {
    const auto size = is_prefill(*request) ? prefill_workspace_bytes : decode_workspace_bytes;
    *bytes = size(Problem(*request));
  });
}

const char* piton_hisa_select(const Request* request, void* workspace, void* stream) {
  return report([&] {
    const auto run = is_prefill(*request) ? prefill : decode;
    run(Problem(*request), workspace, static_cast<cudaStream_t>(stream));
  });
}

}  // namespace piton::hisa::cuda
