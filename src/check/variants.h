// Besides the kernel itself, a checked launch runs up to two variants of it as dry runs. These
// functions compile them. A variant has a block for each program, however large the grid is.
#pragma once

#include <memory>
#include <optional>
#include <set>

#include "check/track_undefined.h"
#include "passes/pipeline.h"
#include "runtime/device.h"

namespace piton::check {

// This is a kernel that `track_undefined` has instrumented, with its sources and sinks.
struct TrackedKernel {
  std::shared_ptr<runtime::Kernel> binary;
  Sites sites;
};

// Compiles the variant that detects uses of undefined values. Returns nothing if no undefined value
// can reach a sink. `unwritten` is as for `track_undefined`.
std::optional<TrackedKernel> compile_tracked(const tile::Function& function, const Target& target,
                                             const passes::Options& asked,
                                             const std::set<ParamId>& unwritten);

// Compiles the variant that makes the real compiler's unsafe choices, which Piton normally avoids
// because they can give wrong values. Returns null if that is the same program as `plain`.
std::shared_ptr<runtime::Kernel> compile_as_vendor(const tile::Function& function,
                                                   const Target& target,
                                                   const runtime::Kernel& plain,
                                                   passes::Options options);

}  // namespace piton::check
