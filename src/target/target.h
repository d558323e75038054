// A target is what the compiler compiles for: a chip, and a release of the vendor's toolchain.
#pragma once

#include <memory>

#include "target/chip.h"
#include "target/toolchain.h"

namespace piton {

struct Target {
  std::shared_ptr<const Chip> chip;  // compiled kernels share it, and keep it alive
  Toolchain toolchain;
};

}  // namespace piton
