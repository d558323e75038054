#include "hisa/kernels.h"

#include "execute/simd/kernels.h"

namespace piton::hisa {

extern const Kernels kernels_baseline;
#ifdef __x86_64__
extern const Kernels kernels_avx2;
extern const Kernels kernels_avx512;
#endif

const Kernels& default_kernels() {
  [[maybe_unused]] const std::string_view level = simd::default_kernels().level;
#ifdef __x86_64__
  if (level == "avx512") return kernels_avx512;
  if (level == "avx2") return kernels_avx2;
#endif
  return kernels_baseline;
}

}  // namespace piton::hisa
