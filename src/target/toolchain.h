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

  // A kernel that overflows is compiled again, in the end without multibuffering.
  bool retries_after_overflow = false;
  // In a mixed kernel, only the Cube core's buffers are multibuffered.
  bool single_buffers_mixed_ub = false;
  // Comparisons, `minnum`, `maxnum` and broadcasts are several instructions, with tiles between
  // them. See passes/tile/expand_math.h.
  bool expands_math = false;
  // A buffer is live from its first use to its last, and buffers are placed in the order of their
  // first uses. No result overwrites a tile that a loop carries, and a multibuffered store shares
  // its buffer with a load only if memory is short.
  bool plans_in_program_order = false;
  // A block pointer's `order` gives the order of memory, and otherwise the constant strides do.
  // Where a transfer's last axis is still not contiguous, the tile goes through UB, in which each
  // lane takes 32 bytes. So do the lanes of the tiles computed with it.
  bool spreads_strided_lanes = false;
  // A select applies the mask of a gather, and any mask whose range the front end cannot follow.
  bool masks_by_select = false;
  // Pipelining puts each op in the first stage that can run it. See passes/tile/pipeline_stages.h.
  bool pipelines_eagerly = false;
  // The Vector cores do not share a kernel that loads a tensor and also stores to it, or that has a
  // scatter or a strided load.
  bool splits_cautiously = false;
  // A select whose mask is a box is a copy of that box.
  bool selects_copy_boxes = false;
  // A loop that is known to run once is replaced by its body, and so is not multibuffered. Adding
  // a float zero and multiplying by one are dropped.
  bool canonicalizes = false;
  // An instruction takes the steps that the release's open source gives it, where those differ from
  // the steps that were fitted to chips. For example, a scatter waits for each element's DMA.
  bool follows_library = false;
  // A loop carries a tile of irregular addresses whole, and so loads through it element by element.
  bool carries_whole_addresses = false;

  // The front end guards a masked scalar load, and keeps the scalar masks and the boxes of atomics
  // and of row gathers. It also follows a range through a subtraction. A scattered atomic, however,
  // sends a neutral value in its masked-off lanes.
  bool keeps_masks = false;
  // The stores that merge with old values all hold one lock while they do so.
  bool locks_merged_stores = false;
  // If a store's rows may start inside a block, Scalar first moves them to the start of the buffer.
  bool shifts_stores_on_scalar = false;
  // A reduction that multiplies is a loop on Scalar.
  bool multiplies_on_scalar = false;
};

}  // namespace piton
