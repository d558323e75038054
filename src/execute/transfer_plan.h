// A `TransferPlan` holds all that is known about a load, a store or an atomic before it runs.
//
// The address of a lane is a base, plus a stride along each axis, plus some terms that are read
// from index tiles (see ir/tile/dma.h). An axis is irregular if an index tile varies along it.
#pragma once

#include <vector>

#include "execute/layout.h"

namespace piton::execute {

// These are byte offsets, or byte strides, in each of the arrays that a transfer steps through
// together.
struct Offsets {
  int64_t gm = 0;
  int64_t tile = 0;
  int64_t mask = 0;
  int64_t dense = 0;  // in a dense tile of the same shape: an atomic's result and expected value

  // Returns `*this + step * times`. The kernel computes the GM addresses, so they may wrap around.
  Offsets plus(const Offsets& step, int64_t times = 1) const {
    const auto moved =
        static_cast<uint64_t>(gm) + static_cast<uint64_t>(step.gm) * static_cast<uint64_t>(times);
    return {static_cast<int64_t>(moved), tile + step.tile * times, mask + step.mask * times,
            dense + step.dense * times};
  }
  bool operator==(const Offsets&) const = default;
};

struct AxisPlan {
  int64_t extent;
  buffer::RegId stride_reg;  // the stride in GM
  buffer::RegId begin_reg;   // with `end_reg`, the bounds of the lanes that take part
  buffer::RegId end_reg;
  Offsets step;  // the strides on chip
  bool is_irregular;
};

// A term adds an element of an index tile, times a scale, to the address of each lane.
struct TermPlan {
  Place place;
  int64_t size;  // the bytes of one index
  buffer::RegId scale_reg;
  Shape strides;  // the index tile's strides, in bytes
};

struct TransferPlan {
  const buffer::Instr* instr;
  int64_t size;  // the bytes of one element
  buffer::RegId base_reg;
  Place tile;
  Place mask;
  Place expected;
  Place result;
  bool has_mask;
  bool polls;  // whether blocks synchronise through this transfer
  std::vector<AxisPlan> axes;
  std::vector<TermPlan> terms;
  const simd::Kernels* kernels;
  simd::RowKernel combine;  // the op of an atomic
  Place staging;            // room for the old values of an atomic that has no result
  bool moves = true;        // false if the transfer is only checked and traced
};

// `tile` is the side of the transfer that is on chip, or a temporary that replaces it.
TransferPlan plan_transfer(Layout& layout, const buffer::Instr& instr, const buffer::Operand& tile,
                           bool polls);

}  // namespace piton::execute
