// The ops of the tile IR. docs/reference/ir.md says what each one does.
//
// A row has the op's enumerator, its name, its effect, its number of operands (-1 if that varies)
// and the attributes of attrs.h that it takes. The comment lists the operands; [x] may be absent.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/tile/attrs.h"

// clang-format off
#define PITON_IR_OPS(X)                                                                                                           \
  X(Const,          "const",           Pure,   0, "value")                                                                        \
  X(Undef,          "undef",           Pure,   0, "outside")                                                                      \
  X(ProgramId,      "program_id",      Pure,   0, "axis")                                                                         \
  X(NumPrograms,    "num_programs",    Pure,   0, "axis")                                                                         \
  X(SubCore,        "sub_core",        Pure,   0, "")                                                                             \
  X(Iota,           "iota",            Pure,   0, "")                                                                             \
  X(Math,           "math",            Pure,  -1, "math")                                                                         \
  X(Bitcast,        "bitcast",         Pure,   1, "")                                                                             \
  X(Broadcast,      "broadcast",       Pure,   1, "")                                                                             \
  X(Reshape,        "reshape",         Pure,   1, "")                                                                             \
  X(Transpose,      "transpose",       Pure,   1, "order")                                                                        \
  X(Slice,          "slice",           Faults,-1, "steps")                              /* tile, starts... */                     \
  X(Insert,         "insert",          Faults,-1, "steps")                              /* tile, part, starts... */               \
  X(Extract,        "extract",         Faults,-1, "")                                   /* tile, indices... */                    \
  X(Reduce,         "reduce",          Pure,   1, "math axis")                                                                    \
  X(ArgReduce,      "arg_reduce",      Pure,   1, "math axis takes_last")                                                         \
  X(Scan,           "scan",            Pure,   1, "math axis reverse")                                                            \
  X(Sort,           "sort",            Pure,   1, "math axis")                                                                    \
  X(Gather,         "gather",          Faults, 2, "axis")                               /* tile, indices */                       \
  X(Histogram,      "histogram",       Pure,   2, "")                                   /* values, [mask] */                      \
  X(Dot,            "dot",             Pure,   3, "hf32")                               /* a, b, [accumulator] */                 \
  X(Move,           "move",            Pure,   1, "relu split_axis")                                                              \
  X(Load,           "load",            Reads,  3, "volatile implicit_other exact_mask block_order") /* addresses, [mask], [other] */ \
  X(Store,          "store",           Writes, 3, "block_order")                        /* addresses, [mask], value */            \
  X(Atomic,         "atomic",          Writes, 4, "math mode")                          /* as store, then [expected] */           \
  X(DmaLoad,        "dma_load",        Reads, -1, "volatile exact_mask only_to_merge whole_rows strided_rows") /* see dma.h */    \
  X(DmaStore,       "dma_store",       Writes,-1, "gm_dtype relu")                                                                \
  X(DmaAtomic,      "dma_atomic",      Writes,-1, "math mode exact_mask")                                                         \
  X(For,            "for",             Nested,-1, "kind")                               /* start, stop, step, initial values */   \
  X(Loop,           "loop",            Nested,-1, "")                                   /* initial values */                      \
  X(If,             "if",              Nested, 1, "")                                   /* condition */                           \
  X(Barrier,        "barrier",         Writes, 0, "")                                                                             \
  X(GridBarrier,    "grid_barrier",    Writes, 0, "scope")                                                                        \
  X(BarrierCounter, "barrier_counter", Pure,   0, "")                                                                             \
  X(SetFlag,        "set_flag",        Writes, 0, "from id pipe")                                                                 \
  X(WaitFlag,       "wait_flag",       Writes, 0, "from id")                                                                      \
  X(Print,          "print",           Writes, 1, "signed hex")                         /* [value] */                             \
  X(Watch,          "watch",           Writes,-1, "site")                               /* tile, [tiles]... */                    \
  X(Assert,         "assert",          Writes, 1, "")                                   /* condition */
// clang-format on

namespace piton::tile {

enum class Opcode : uint8_t {
#define PITON_ROW(id, ...) id,
  PITON_IR_OPS(PITON_ROW)
#undef PITON_ROW
};

// What an op does besides computing its results, which limits what a pass may do with it.
enum class Effect : uint8_t {
  Pure,    // it may be shared, dropped and moved out of loops
  Faults,  // it may be shared and dropped, but must not run where the source would not run it
  Reads,   // it may be dropped, unless it is volatile
  Writes,  // it must stay
  Nested,  // it has the effects of the ops in its regions
};

struct OpcodeInfo {
  std::string_view name;
  Effect effect;
  int operands;  // -1 if the number varies
  AttrSet attrs;
};

inline constexpr OpcodeInfo kOpcodes[] = {  // NOLINT(*-avoid-c-arrays): sized by its rows
#define PITON_ROW(id, name, effect, operands, attrs) \
  {name, Effect::effect, operands, attr_set<Attrs>(attrs)},
    PITON_IR_OPS(PITON_ROW)
#undef PITON_ROW
};

constexpr const OpcodeInfo& info(Opcode opcode) { return kOpcodes[index_of(opcode)]; }

}  // namespace piton::tile
