// The buffer level, and what it becomes: the AI Core program.
//
// A program is a flat list of instructions on mutable scalar registers and on strided views of
// buffers. It starts with neither pipes nor addresses; the passes fill those in and add the flags.
// Each instruction then says which cores run it, and a core's code is the list of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/math_op.h"
#include "support/dtype.h"
#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

// Each row is an instruction and its name; the comment gives `out <- ins {attrs}`.
// clang-format off
#define PITON_INSTRUCTIONS(X)                                                                      \
  X(Math,      "math")       /* register or view <- registers and views of its shape */            \
  X(Copy,      "copy")       /* view <- view or register, converted to the view's type {relu} */   \
  X(Read,      "read")       /* register <- view of one element */                                 \
  X(Iota,      "iota")                                                                             \
  X(Reduce,    "reduce")     /* dense view <- dense view {axis} */                                 \
  X(ArgReduce, "arg_reduce") /* {axis, the last of equals} */                                      \
  X(Scan,      "scan")       /* {axis, reverse} */                                                 \
  X(Sort,      "sort")                                                                             \
  X(Gather,    "gather")     /* view <- tile, indices {axis} */                                    \
  X(Histogram, "histogram")  /* view <- values, [mask] */                                          \
  X(Convert,   "convert")    /* flat view <- flat view {Rounding, Encoding of each} */             \
  X(SortRuns,  "sort_runs")  /* records <- records {records in a run} */                           \
  X(Merge,     "merge")      /* records <- sorted records, how many ... {repeats, stops early} */  \
  X(Mmad,      "mmad")       /* L0C <- L0A, L0B, [the same L0C] {hf32, [Encoding of each]} */      \
  X(Load,      "load")       /* view or register <- see Transfer {nothing pads it} */              \
  X(Store,     "store")      /* <- see Transfer {relu} */                                          \
  X(Atomic,    "atomic")     /* [view] <- see Transfer {AtomicKind} */                             \
  X(Declare,   "declare")    /* starts the life of a buffer that is then written in parts */       \
  X(Rotate,    "rotate")     /* moves a multibuffered buffer on to its next copy */                \
  X(SetFlag,   "set_flag")   /* {flag} */                                                          \
  X(WaitFlag,  "wait_flag")  /* {flag} */                                                          \
  X(Barrier,   "barrier")    /* the pipe finishes what it has before it goes on */                 \
  X(If,        "if")         /* <- condition */                                                    \
  X(Else,      "else")                                                                             \
  X(EndIf,     "end_if")                                                                           \
  X(Loop,      "loop")       /* runs at least once {iterations are independent in GM} */           \
  X(EndLoop,   "end_loop")   /* <- whether to run again */                                         \
  X(Print,     "print")      /* <- [value] {signed, hex} */                                        \
  X(Watch,     "watch")      /* [view] <- views, for the launch's watcher {its site} */            \
  X(Assert,    "assert")     /* <- condition */
// clang-format on

namespace piton::buffer {

enum class Op : uint8_t {
#define PITON_ROW(id, name) id,
  PITON_INSTRUCTIONS(PITON_ROW)
#undef PITON_ROW
};

std::string_view name(Op op);

inline constexpr int kNone = -1;

// How an instruction reads an integer element. A byte of nibbles holds two signed 4-bit values, the
// first in its low half.
enum class Encoding : uint8_t { Plain, Unsigned, Nibbles };
enum class Rounding : uint8_t { Even, Away, Down, Up, Zero, Odd };

// What the sorting instructions order: runs of so many floats, with the largest key first.
inline constexpr int64_t kRecordElements = 8;
inline constexpr int64_t kRecordKey = 4;

// Registers that a core is given when a block starts. The kernel's parameters follow them.
// The grid has three axes; the fourth numbers the blocks that the chip starts.
enum FixedRegister : int {
  kProgramId = 0,
  kNumPrograms = 4,
  kSubCore = 8,
  kMeetingCounter = 9,
  kFirstParam = 10
};

// Absent, a register, or a view of a buffer. Offsets and strides count elements.
struct Operand {
  DType dtype = DType::I64;
  int reg = kNone;  // in a view, an i64 that is added to `offset` at run time
  int buffer = kNone;
  int64_t offset = 0;
  Shape shape = {};
  Shape strides = {};

  bool is_view() const { return buffer != kNone; }
  bool is_register() const { return buffer == kNone && reg != kNone; }
  explicit operator bool() const { return buffer != kNone || reg != kNone; }
  bool is_dense() const;
  bool operator==(const Operand&) const = default;
};

// What a pipe runs for an instruction, in the terms of the chip file's costs.
struct Step {
  std::string name;
  int64_t count = 1;  // instructions
  int64_t units = 1;  // repeats, fractals or elements, over all of them
};

// Whether a transfer tells its program what other programs have done.
enum class Sync : uint8_t {
  None,
  Acquires,  // a volatile load, or an atomic whose result is used
  Waits,     // the same, or a plain load of a scalar, on whose value a `while` goes on
};

// What a transfer knows about its side in GM.
struct GmSide {
  DType dtype = DType::F32;
  int origin = kNone;  // the parameter that its address derives from, if that is known
  bool is_volatile = false;
  bool only_to_merge = false;   // the read that precedes a store with a discrete mask
  bool may_stray = false;       // a store outside its tensor is dropped and reported, and no fault
  bool is_fractal = false;      // the chip keeps GM's order, though the host holds the tile by rows
  bool touches_masked = false;  // a chip also touches the lanes that its mask leaves out
  bool reads_whole_rows = false;  // a chip ignores the bounds on the regular axes of this gather
  Sync sync = Sync::None;
};

struct Instr {
  Op op = Op::Barrier;
  Operand out = {};
  std::vector<Operand> ins = {};
  std::vector<int64_t> attrs = {};
  MathOp math = MathOp::Cast;
  std::string text = {};
  GmSide gm = {};
  Loc loc = {};
  bool fresh = false;  // `out` starts a new value: nothing that its buffer held is used again
  bool pads = false;   // fills the buffer of the next load, in case its bounds cut the tile

  Pipe pipe = Pipe::Scalar;
  unsigned cores = 0;  // a bit for each kind of core that runs it
  std::vector<Step> steps = {};
  bool estimated = false;  // the steps are our estimate of what the real compiler emits
  int scratch = kNone;     // a buffer for the steps' temporaries

  bool runs_on(int core) const { return (cores >> core & 1U) != 0; }
  bool is_transfer() const { return op == Op::Load || op == Op::Store || op == Op::Atomic; }
  bool is_control() const { return op >= Op::If && op <= Op::EndLoop; }
};

// Names the operands of a load, a store or an atomic. They are those of ir/tile/dma.h.
class Transfer {
 public:
  enum Fixed : size_t { kBase, kValue, kMask, kExpected, kAxes };

  explicit Transfer(const Instr& instr) : instr_(instr) {}

  const Operand& base() const { return instr_.ins[kBase]; }
  const Operand& mask() const { return instr_.ins[kMask]; }
  const Operand& expected() const { return instr_.ins[kExpected]; }
  // The side that is on chip.
  const Operand& tile() const { return instr_.op == Op::Load ? instr_.out : instr_.ins[kValue]; }
  size_t rank() const { return tile().shape.size(); }
  const Operand& stride(size_t axis) const { return instr_.ins[kAxes + 3 * axis]; }
  const Operand& begin(size_t axis) const { return instr_.ins[kAxes + 3 * axis + 1]; }
  const Operand& end(size_t axis) const { return instr_.ins[kAxes + 3 * axis + 2]; }
  size_t first_term() const { return kAxes + 3 * rank(); }
  size_t terms() const { return (instr_.ins.size() - first_term()) / 2; }
  const Operand& index(size_t term) const { return instr_.ins[first_term() + 2 * term]; }
  const Operand& scale(size_t term) const { return instr_.ins[first_term() + 2 * term + 1]; }
  // Whether an index tile varies along the axis, so that the chip has to loop over it.
  bool is_irregular(size_t axis) const;

 private:
  const Instr& instr_;
};

// The pipe that reads input `index`, if any does. Scalar reads a transfer's indices; its mask is
// read only where Scalar loops, since elsewhere the chip moves the masked lanes too.
std::optional<Pipe> reader_of(const Instr& instr, size_t index);

struct Buffer {
  Space space = Space::UB;
  int64_t bytes = 0;  // of one copy on chip, padding included
  std::string what = {};
  Loc loc = {};
  int copies = 1;
  std::vector<int64_t> addresses = {};  // one for each copy, once memory is planned
};

// A counter: `set_flag` adds one when its pipe has finished all before it, and `wait_flag` holds
// its pipe until it can take one. Between cores, a wait takes one from each core of the other kind.
struct Flag {
  Unit from;
  Unit to;
  int initial = 0;

  bool crosses_cores() const { return from.core != to.core; }
};

struct Register {
  DType dtype;
  std::optional<int64_t> constant = {};
};

struct Param {
  std::string name;
  bool is_pointer = false;
};

// A kind of core, as one block of this program uses it.
struct CoreUse {
  std::string name;
  int instances = 0;
};

struct Program {
  std::string name;
  Loc loc;
  std::vector<Param> params;
  std::vector<Register> registers;
  std::vector<Buffer> buffers;
  std::vector<Flag> flags;
  std::vector<Instr> code;
  std::vector<CoreUse> cores;    // one for each of the chip's kinds
  int vector_cores = 1;          // how many share the Vector work of a block
  int blocks_per_group = 1;      // a Vector kernel runs one block on each Vector core
  bool loops_over_grid = false;  // each block runs several programs, so few blocks start
  bool orders_l0 = true;         // its matmul routine brings the flags for L0A and L0B
  bool splits_subtiles =
      false;                 // the compiler shared the work between Vector cores, not the author
  bool orders_cores = true;  // its flags order Cube and Vector in GM, not only the author's
  bool twins_can_race =
      false;                  // a chip too would use both Vector cores, with nothing to order them
  bool locks_merges = false;  // each store with a discrete mask holds a lock of its own

  Operand add_register(DType dtype, std::optional<int64_t> constant = {});
  // Returns a dense view of the whole of a new buffer.
  Operand add_buffer(Space space, DType dtype, const Shape& shape, Loc loc);
  int add_flag(Flag flag);

  Space space_of(const Operand& view) const { return buffers[view.buffer].space; }
  std::optional<int64_t> constant(const Operand& operand) const;
  // How many blocks the chip holds at once, given its number of AI Cores.
  int resident_blocks(int groups) const { return groups * blocks_per_group; }
  // The end of the highest buffer in a memory.
  int64_t peak_bytes(Space space) const;
  // Whether the instruction moves data to or from GM, the workspace included.
  bool touches_gm(const Instr& instr) const;
  // The view of the workspace that the instruction reads or writes, if there is one.
  const Operand* workspace_view(const Instr& instr) const;
};

// The instructions of one kind of core, with their jumps resolved.
struct CoreCode {
  std::vector<const Instr*> instrs;
  // Where an `if` goes when it is false, an `else` always, and an `end_loop` when it is true.
  std::vector<int> targets;
  // Whether a loop's end or a transfer takes part in waiting for another block.
  std::vector<bool> polls;
};

CoreCode code_of(const Program& program, int core);

std::string print(const Program& program);

}  // namespace piton::buffer
