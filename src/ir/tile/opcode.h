// The ops of the tile IR. Each row is: name, effect, operands, attributes.
//
// Attributes are integers. Their letters say how each prints: i a number, m a MathOp, d a DType,
// k a constant of the result's type; a trailing * repeats the last. An operand in [] may be absent.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/named.h"

// clang-format off
#define PITON_IR_OPS(X)                                                                           \
  X(Const,       "const",        Pure,   0, "k")                                                  \
  X(Undef,       "undef",        Pure,   0, "")                                                   \
  X(ProgramId,   "program_id",   Pure,   0, "i")    /* {axis} */                                  \
  X(NumPrograms, "num_programs", Pure,   0, "i")    /* {axis} */                                  \
  X(SubCore,     "sub_core",     Pure,   0, "")     /* which Vector core of an AI Core */         \
  X(Iota,        "iota",         Pure,   0, "")     /* 0, 1, 2, ... */                            \
  X(Math,        "math",         Pure,  -1, "m")    /* scalars and axes of extent 1 repeat */     \
  X(Bitcast,     "bitcast",      Pure,   1, "")                                                   \
  X(Broadcast,   "broadcast",    Pure,   1, "")     /* of a scalar, or of axes of extent 1 */     \
  X(Reshape,     "reshape",      Pure,   1, "")                                                   \
  X(Transpose,   "transpose",    Pure,   1, "i*")   /* {source axis of each axis} */              \
  X(Slice,       "slice",        Faults,-1, "i*")   /* tile, starts {steps} */                    \
  X(Insert,      "insert",       Faults,-1, "i*")   /* tile, part, starts {steps} */              \
  X(Extract,     "extract",      Faults,-1, "")     /* tile, indices */                           \
  X(Reduce,      "reduce",       Pure,   1, "mi")   /* {combiner, axis}; the axis stays, as 1 */  \
  X(ArgReduce,   "arg_reduce",   Pure,   1, "mii")  /* {combiner, axis, the last of equals} */    \
  X(Scan,        "scan",         Pure,   1, "mii")  /* {combiner, axis, reverse} */               \
  X(Sort,        "sort",         Pure,   1, "mi")   /* {min or max comes first, axis} */          \
  X(Gather,      "gather",       Faults, 2, "i")    /* tile, indices {axis} */                    \
  X(Histogram,   "histogram",    Pure,   2, "")     /* values, [mask] */                          \
  X(Dot,         "dot",          Pure,   3, "i")    /* a, b, [accumulator] {hf32} */              \
  X(Move,        "move",         Pure,   1, "i")    /* to another memory {relu} */                \
  X(Load,        "load",         Reads,  3, "ii")   /* addresses, [mask], [other], as dma_load */ \
  X(Store,       "store",        Writes, 3, "")     /* addresses, [mask], value */                \
  X(Atomic,      "atomic",       Writes, 4, "mi")   /* ..., [expected] {combiner, AtomicKind} */  \
  X(DmaLoad,     "dma_load",     Reads, -1, "ii")   /* see ir/dma.h {volatile, LoadFlags} */      \
  X(DmaStore,    "dma_store",    Writes,-1, "di")   /* {type in GM, relu} */                      \
  X(DmaAtomic,   "dma_atomic",   Writes,-1, "mi")                                                 \
  X(For,         "for",          Nested,-1, "i")    /* start, stop, step, inits {LoopKind} */     \
  X(Loop,        "loop",         Nested,-1, "")     /* inits; the body runs at least once */      \
  X(If,          "if",           Nested, 1, "")                                                   \
  X(Barrier,     "barrier",      Writes, 0, "")                                                   \
  X(Meet,        "meet",         Writes, 0, "i")    /* a barrier among cores {Meeting} */         \
  X(MeetingCounter, "meeting_counter", Pure, 0, "") /* the address of an i32 that starts at 0 */  \
  X(SetFlag,     "set_flag",     Writes, 0, "iii")  /* {from the Cube core, id, Pipe} */          \
  X(WaitFlag,    "wait_flag",    Writes, 0, "iii")                                                \
  X(Print,       "print",        Writes, 1, "ii")   /* [value] {signed, hex} "prefix" */          \
  X(Watch,       "watch",        Writes,-1, "i")    /* [tiles] for the checker {its site} */      \
  X(Assert,      "assert",       Writes, 1, "")     /* condition "message" */
// clang-format on

namespace piton::tile {

enum class Opcode : uint8_t {
#define PITON_ROW(id, ...) id,
  PITON_IR_OPS(PITON_ROW)
#undef PITON_ROW
};

// Beside the three axes of the grid: the blocks that the chip starts, which may be fewer.
inline constexpr int64_t kBlockAxis = 3;

// What a `for` is known to be. The iterations of a parallel one do not meet in GM.
enum LoopKind : int64_t { kSerial, kParallel, kPipelined };

// The bits of a load's second attribute.
enum LoadFlags : int64_t {
  kImplicitOther = 1,  // of a `load`: `other` is the toolchain's own choice
  kOnlyToMerge = 1,    // of a `dma_load`: it precedes a store with a discrete mask
  kExactMask = 2,      // a chip skips its masked-off lanes, though the mask is discrete here
  kWholeRows = 4,      // of a `dma_load`: if a chip gathers it by rows, it does not cut them short
  kStridedRows = 8,    // of a `dma_load`: the source's last axis is not contiguous in GM
};

// Who waits at a `meet`.
enum Meeting : int64_t { kAllCubeCores, kAllVectorCores, kAllCores, kOwnVectorCores };

enum class Effect : uint8_t {
  Pure,    // may be shared, dropped and moved out of loops
  Faults,  // may be shared and dropped, but must not run where the source would not run it
  Reads,   // may be dropped
  Writes,
  Nested,  // whatever the ops inside do
};

struct OpcodeInfo {
  std::string_view name;
  Effect effect;
  int operands;  // -1 where the count varies
  std::string_view attrs;
};

inline constexpr OpcodeInfo kOpcodes[] = {  // NOLINT(*-avoid-c-arrays): sized by its rows
#define PITON_ROW(id, name, effect, operands, attrs) {name, Effect::effect, operands, attrs},
    PITON_IR_OPS(PITON_ROW)
#undef PITON_ROW
};

constexpr const OpcodeInfo& info(Opcode opcode) { return kOpcodes[index_of(opcode)]; }

// The letter that describes attribute `index`, or 0 if the op has no such attribute.
constexpr char attr_kind(Opcode opcode, size_t index) {
  const std::string_view kinds = info(opcode).attrs;
  if (kinds.ends_with('*')) return kinds[0];
  return index < kinds.size() ? kinds[index] : '\0';
}

}  // namespace piton::tile
