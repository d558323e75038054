// A compiled program, decoded once so that the host can run it many times.
#pragma once

#include "execute/machine.h"

namespace piton::execute {

struct Executable {
  // The first two must outlive the executable. If `needed` is given, an instruction that it leaves
  // out computes and moves nothing, but is still checked and traced (program/steering.h).
  // With `shows_flags`, the launch's watcher is told what `Watcher::follow` describes.
  Executable(const buffer::Program& program, const simd::Kernels& kernels,
             const std::vector<bool>& needed = {}, bool shows_flags = false);

  const buffer::Program& program;
  std::vector<CoreImage> images;  // one for each kind of core that the program uses
  bool has_unknown_origin = false;
  // Its blocks can tell in which order they ran, so they run in one fixed order, on one thread.
  bool is_ordered = false;
};

}  // namespace piton::execute
