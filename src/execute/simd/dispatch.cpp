#include <cstdlib>

#include "execute/simd/kernels.h"
#include "support/error.h"

namespace piton::simd {

extern const Kernels kernels_baseline;
#ifdef __x86_64__
extern const Kernels kernels_avx2;
extern const Kernels kernels_avx512;
#endif

const std::vector<const Kernels*>& available_kernels() {
  static const std::vector<const Kernels*> levels = [] {
    std::vector<const Kernels*> found;
#ifdef __x86_64__
    // Every CPU with AVX2 and FMA also has F16C.
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    if (avx2 && avx512) found.push_back(&kernels_avx512);
    if (avx2) found.push_back(&kernels_avx2);
#endif
    found.push_back(&kernels_baseline);
    return found;
  }();
  return levels;
}

const Kernels& default_kernels() {
  const char* wanted = std::getenv("PITON_SIMD");  // NOLINT(concurrency-mt-unsafe)
  for (const Kernels* kernels : available_kernels()) {
    if (wanted == nullptr || *wanted == '\0' || kernels->level == wanted) return *kernels;
  }
  fail(Fault::Invalid, {}, "PITON_SIMD is '", wanted, "', but this CPU runs only ",
       join(available_kernels(), ", ", [](const Kernels* kernels) { return kernels->level; }));
}

}  // namespace piton::simd
