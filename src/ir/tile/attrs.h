// The attributes of the tile IR's ops. opcode.h says which op takes which.
#pragma once

#include "ir/attributes.h"

namespace piton::tile {

// The axis after the grid's three. It counts the blocks that the chip starts, which may be fewer
// than the grid's programs.
inline constexpr int64_t kBlockAxis = 3;

// A kernel's author may use the flags below this id. Lowered grid barriers use this one.
inline constexpr int64_t kGridBarrierFlag = 16;

enum class LoopKind : uint8_t {
  Serial,
  Parallel,   // the iterations do not depend on each other through GM
  Pipelined,  // `pipeline-stages` made the loop
};
constexpr auto names_of(LoopKind /*tag*/) { return name_table("serial", "parallel", "pipelined"); }

// The cores that wait at a grid barrier. The names are the modes of Ascend's `sync_block_all`.
enum class BarrierScope : uint8_t { AllCubeCores, AllVectorCores, AllCores, OwnVectorCores };
constexpr auto names_of(BarrierScope /*tag*/) {
  return name_table("all_cube", "all_vector", "all", "all_sub_vector");
}

// One of the two kinds of core that run a mixed kernel.
enum class Side : uint8_t { Vector, Cube };
constexpr auto names_of(Side /*tag*/) { return name_table("vector", "cube"); }

// The bits of a constant, as `wrap` and `encode_float` return them. The op's result has the type.
struct ConstantBits {
  int64_t bits = 0;
  auto operator<=>(const ConstantBits&) const = default;
};

struct Attrs {
  ConstantBits value = {};
  MathOp math = MathOp::Cast;  // the elementwise op, or the op that combines two elements
  int64_t axis = 0;
  Shape order = {};  // for each axis of a transpose's result, the axis of its source
  Shape steps = {};  // for each axis of a slice, the distance between the elements that it takes
  bool reverse = false;
  bool takes_last = false;  // an index reduction gives the last of equal elements, not the first
  bool hf32 = false;        // the Cube multiplies fp32 in its faster, less precise mode
  DType gm_dtype = DType::F32;  // the type that a store writes, which FixPipe can convert to
  Relu relu = Relu::None;
  // A move to UB cuts its tile along this axis, and gives each Vector core one equal part.
  std::optional<int64_t> split_axis = {};
  AtomicKind mode = AtomicKind::Combine;

  bool is_volatile = false;
  bool implicit_other = false;  // the author gave no `other`, so the zeros are the toolchain's
  bool exact_mask = false;      // a chip skips the masked-off lanes, though the mask is not a box
  Shape block_order = {};       // the axes of a block pointer, from the slowest in its `order`
  bool only_to_merge = false;   // the load fetches the old values for a store with such a mask
  bool whole_rows = false;      // a chip that gathers the tile by rows ignores each row's bounds
  bool strided_rows = false;    // the last axis, as the author wrote it, is not contiguous in GM

  LoopKind kind = LoopKind::Serial;
  BarrierScope scope = BarrierScope::AllCores;
  Side from = Side::Vector;  // the core that sets a flag; the other one waits for it
  int64_t id = 0;            // the author's number for a flag
  Pipe pipe = Pipe::Scalar;  // the pipe that sets a flag
  bool is_signed = false;
  bool hex = false;
  // An `undef` that stands for the lanes outside a block pointer's shape has a number of its own.
  int64_t outside = 0;
  int64_t site = 0;  // the checker's number for a `watch` (see check/track_undefined.h)

  auto operator<=>(const Attrs&) const = default;

  static constexpr std::tuple kFields{
      Field{"value", &Attrs::value, Spelling::Bare},
      Field{"math", &Attrs::math, Spelling::Bare},
      Field{"axis", &Attrs::axis, Spelling::Required},
      Field{"order", &Attrs::order, Spelling::Required},
      Field{"steps", &Attrs::steps, Spelling::Required},
      Field{"reverse", &Attrs::reverse},
      Field{"takes_last", &Attrs::takes_last},
      Field{"hf32", &Attrs::hf32},
      Field{"gm_dtype", &Attrs::gm_dtype, Spelling::Required},
      Field{"relu", &Attrs::relu},
      Field{"split_axis", &Attrs::split_axis},
      Field{"mode", &Attrs::mode},
      Field{"volatile", &Attrs::is_volatile},
      Field{"implicit_other", &Attrs::implicit_other},
      Field{"exact_mask", &Attrs::exact_mask},
      Field{"block_order", &Attrs::block_order},
      Field{"only_to_merge", &Attrs::only_to_merge},
      Field{"whole_rows", &Attrs::whole_rows},
      Field{"strided_rows", &Attrs::strided_rows},
      Field{"kind", &Attrs::kind},
      Field{"scope", &Attrs::scope, Spelling::Required},
      Field{"from", &Attrs::from, Spelling::Required},
      Field{"id", &Attrs::id, Spelling::Required},
      Field{"pipe", &Attrs::pipe, Spelling::Required},
      Field{"signed", &Attrs::is_signed},
      Field{"hex", &Attrs::hex},
      Field{"outside", &Attrs::outside},
      Field{"site", &Attrs::site, Spelling::Required},
  };
};

}  // namespace piton::tile
