// A toolchain holds the lowering choices that belong to a release of the vendor's compiler, and not
// to the hardware. python/piton/target/toolchains.toml gives their values for each release.
#pragma once

namespace piton {

struct Toolchain {
  // `tl.maximum` and `tl.minimum` test their float operands for NaN. Otherwise each is a single
  // Vector instruction.
  bool max_tests_nan = false;
  // A load that may need padding waits for Vector, even when its bounds cut nothing off.
  bool padding_always_waits = false;
  // A comparison of floats takes no scalar operand, so the scalar first fills a tile.
  bool splats_compared_scalars = false;
  // Scalar waits for Vector before a select between two tiles.
  bool select_waits_for_vector = false;
  // A comparison writes its mask over an input that dies there, and so keeps all of that input's
  // memory for as long as the mask is live.
  bool mask_reuses_compared_tile = false;
};

}  // namespace piton
