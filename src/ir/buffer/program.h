// The buffer IR, whose last stage is the AI Core program that Piton executes and simulates.
//
// A program is a flat list of instructions on mutable scalar registers and on strided views of
// buffers. Markers in that list open and close its loops and branches. The passes give each
// instruction a pipe and the cores that run it, give each buffer an address, and add the flags.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/buffer/opcode.h"
#include "support/source.h"
#include "target/chip.h"

namespace piton::buffer {

// The sorting instructions work on records of this many floats, and order them by one of those.
inline constexpr int64_t kRecordElements = 8;
inline constexpr int64_t kRecordKey = 4;

// A load that pads its rows fills them up to a multiple of this many bytes of UB.
inline constexpr int64_t kPaddedBytes = 32;

// A core finds the first registers filled in when it starts a block: its program id and the
// grid's size on each axis, which Vector core of its AI Core it is, the address of the grid
// barriers' counter, and then the kernel's parameters. After the grid's three axes comes one that
// counts the blocks that the chip starts.
inline constexpr int kBlockAxis = 3;
constexpr RegId program_id_register(int64_t axis) { return RegId(axis); }
constexpr RegId num_programs_register(int64_t axis) { return RegId(kBlockAxis + 1 + axis); }
inline constexpr RegId kSubCore{8};
inline constexpr RegId kBarrierCounter{9};
// An imported program has this many bytes of counters at that address, and then an i32 for each
// block. All start at 0 in each launch.
inline constexpr int64_t kSharedCounterBytes = 4096;
inline constexpr int kFixedRegisters = 10;
constexpr RegId param_register(ParamId param) { return RegId(kFixedRegisters + param.index); }

// An operand is absent, a register, or a view of a buffer. Offsets and strides count elements.
struct Operand {
  DType dtype = DType::I64;
  RegId reg = {};  // in a view, an i64 that is added to `offset` at run time
  BufferId buffer = {};
  int64_t offset = 0;
  Shape shape = {};
  Shape strides = {};
  // If a view's size is known only at run time, this has an i64 for each axis. `shape` then holds
  // their upper bounds.
  std::vector<RegId> extents = {};

  // Returns the operand of a `rotate`, which names a buffer but no elements of it.
  static Operand of_buffer(BufferId buffer) { return {DType::I8, {}, buffer}; }

  bool is_view() const { return static_cast<bool>(buffer); }
  bool is_register() const { return !buffer && reg; }
  explicit operator bool() const { return buffer || reg; }
  bool is_dense() const;
  bool operator==(const Operand&) const = default;
};

// Hardware instructions of one kind, under the name that their cost has in the chip file.
struct Step {
  std::string name;
  int64_t count = 1;  // of instructions
  int64_t units = 1;  // repeats, fractals or elements, summed over those instructions
  // In an imported program, an i64 may give either number at run time, in place of the above.
  RegId count_in = {};
  RegId units_in = {};

  bool operator==(const Step&) const = default;

  static constexpr std::tuple kFields{
      Field{"count", &Step::count},
      Field{"units", &Step::units},
      Field{"count_in", &Step::count_in},
      Field{"units_in", &Step::units_in},
  };
};

inline constexpr int64_t kMaxStepCount = int64_t{1} << 50;

// In an imported program the steps of an instruction overlap, and one with this name stands for the
// barriers among them. In any other program, each step waits for the one before.
inline constexpr std::string_view kBarrierStep = "barrier";

// Returns the set of cores that holds only this kind. `core` indexes the chip's list of kinds.
constexpr unsigned core_bit(int core) { return 1U << core; }

// Where and how the chip runs an instruction. `assign-pipes` and `assign-cores` fill this in.
struct Assignment {
  Pipe pipe = Pipe::Scalar;
  unsigned cores = 0;  // has a bit for each kind of core that runs the instruction
  std::vector<Step> steps = {};
  BufferId scratch = {};   // holds the steps' temporaries
  bool estimated = false;  // the steps are our estimate of what the real compiler emits

  bool operator==(const Assignment&) const = default;

  static constexpr std::tuple kFields{
      Field{"pipe", &Assignment::pipe, Spelling::Required},
      Field{"cores", &Assignment::cores},
      Field{"steps", &Assignment::steps},
      Field{"scratch", &Assignment::scratch},
      Field{"estimated", &Assignment::estimated},
  };
};

struct Instr {
  Op op = Op::Barrier;
  Operand out = {};
  std::vector<Operand> ins = {};
  Attrs attrs = {};
  std::string text = {};  // the prefix of a `print`, or the message of an `assert`
  Loc loc = {};
  Assignment assigned = {};

  bool runs_on(int core) const { return (assigned.cores & core_bit(core)) != 0; }
  bool is_transfer() const { return op == Op::Load || op == Op::Store || op == Op::Atomic; }
  bool starts_block() const { return op == Op::If || op == Op::Else || op == Op::Loop; }
  bool ends_block() const { return op == Op::Else || op == Op::EndIf || op == Op::EndLoop; }
  bool is_control() const { return starts_block() || ends_block(); }
};

// Returns a `set_flag`, a `wait_flag` or a `barrier` that is assigned to a pipe.
Instr sync_instr(Op op, Unit unit, Loc loc, FlagId flag = {});

// Visits each buffer that an instruction reads or writes, its scratch buffer included.
template <class Visit>
void for_each_buffer(const Instr& instr, const Visit& visit) {
  if (instr.op == Op::Rotate) return;
  if (instr.out.is_view()) visit(instr.out.buffer);
  if (instr.assigned.scratch) visit(instr.assigned.scratch);
  for (const Operand& in : instr.ins) {
    if (in.is_view()) visit(in.buffer);
  }
}

// Names the inputs of a load, a store or an atomic. ir/tile/dma.h says what they mean.
class Transfer {
 public:
  enum Fixed : size_t { kBase, kValue, kMask, kExpected, kAxes };

  explicit Transfer(const Instr& instr) : instr_(instr) {}

  const Operand& base() const { return instr_.ins[kBase]; }
  // Returns the register with which a load pads its rows, if it does.
  const Operand& padding() const { return instr_.ins[kValue]; }
  const Operand& mask() const { return instr_.ins[kMask]; }
  const Operand& expected() const { return instr_.ins[kExpected]; }
  // Returns the side of the transfer that is on chip.
  const Operand& tile() const { return instr_.op == Op::Load ? instr_.out : instr_.ins[kValue]; }
  size_t rank() const { return tile().shape.size(); }
  const Operand& stride(size_t axis) const { return instr_.ins[kAxes + 3 * axis]; }
  const Operand& begin(size_t axis) const { return instr_.ins[kAxes + 3 * axis + 1]; }
  const Operand& end(size_t axis) const { return instr_.ins[kAxes + 3 * axis + 2]; }
  size_t first_term() const { return kAxes + 3 * rank(); }
  size_t terms() const { return (instr_.ins.size() - first_term()) / 2; }
  const Operand& index(size_t term) const { return instr_.ins[first_term() + 2 * term]; }
  const Operand& scale(size_t term) const { return instr_.ins[first_term() + 2 * term + 1]; }
  // Returns whether an index tile varies along the axis, so that the chip has to loop over it.
  bool is_irregular(size_t axis) const;

 private:
  const Instr& instr_;
};

// Returns the pipe that reads input `index`, if any does. Scalar reads the indices and the mask of
// a gather or a scatter. Nothing reads a regular transfer's mask, since the chip moves all lanes.
std::optional<Pipe> reader_of(const Instr& instr, size_t index);

struct Buffer {
  Space space = Space::UB;
  int64_t bytes = 0;      // of one copy on chip, padding included
  std::string what = {};  // describes the contents, for reports
  Loc loc = {};
  int copies = 1;
  std::vector<int64_t> addresses = {};  // one for each copy, once memory is planned

  static constexpr std::tuple kFields{
      Field{"space", &Buffer::space, Spelling::Required},
      Field{"bytes", &Buffer::bytes, Spelling::Required},
      Field{"copies", &Buffer::copies},
      Field{"addresses", &Buffer::addresses},
  };
};

// A flag is a counting semaphore between two pipes. `set_flag` adds one when its pipe has finished
// all earlier work, and `wait_flag` stops its pipe until it can take one. If the flag goes between
// cores, a wait takes one from each core of the other kind.
struct Flag {
  Unit from;
  Unit to;
  int initial = 0;

  bool crosses_cores() const { return from.core != to.core; }

  static constexpr std::tuple kFields{
      Field{"from", &Flag::from, Spelling::Required},
      Field{"to", &Flag::to, Spelling::Required},
      Field{"initial", &Flag::initial},
  };
};

struct Register {
  DType dtype;
  std::optional<int64_t> constant = {};
};

struct Param {
  std::string name;
  bool is_pointer = false;
};

// A kind of core, and how many of that kind run one block of the program.
struct CoreUse {
  std::string name;
  int instances = 0;
};

// How far the passes have taken a program. verify.h says what holds at each stage.
enum class Stage : uint8_t { Buffers, Pipes, Cores, Addresses, Synchronised };
constexpr auto names_of(Stage /*tag*/) {
  return name_table("buffers", "pipes", "cores", "addresses", "synchronised");
}

// The facts that hold for a program as a whole.
struct Properties {
  Stage stage = Stage::Buffers;
  // The number of Vector cores that share the work of a mixed kernel's block.
  int vector_cores = 1;
  // The number of blocks that one AI Core runs at once. A Vector kernel has one on each Vector
  // core.
  int blocks_per_ai_core = 1;
  // Each block runs several programs in a loop, so the chip starts no more blocks than it holds.
  bool loops_over_grid = false;
  // The code already has the flags for L0A and L0B, so `insert-sync` ignores those memories.
  bool orders_l0 = false;
  // The compiler, and not the author, shared the work between the Vector cores.
  bool splits_subtiles = false;
  // The compiler's flags order Cube and Vector accesses to GM. Otherwise only the author's do.
  bool orders_cores = false;
  // A chip would also share the work between Vector cores, and nothing orders those.
  bool vector_cores_can_race = false;
  // Each store that merges with old values holds a lock of its own while it does so.
  bool locks_merges = false;
  // Those stores all hold the same lock.
  bool shares_merge_lock = false;
  // A block's Vector cores hold one of the vendor's locks one after the other, and not together.
  bool vector_cores_take_turns = false;
  // The buffers do not fit the chip, and the user has asked to run the program all the same.
  bool overflows = false;
  // The vendor's compiler made the program, so no pass runs on it. Only such a program may use what
  // docs/reference/ir.md lists under "Imported programs".
  bool imported = false;
  // The size of each block's workspace in an imported program. If it has one, its last parameter
  // points to the workspace of block 0, and the launch supplies that argument.
  int64_t workspace_bytes = 0;
  // The vendor's front end may merge programs, and its launcher then starts fewer. It divides each
  // axis of the grid by one of these, rounding up. There are three, or none.
  Shape grid_divisors;
  // It then starts at most this many programs along the first axis, unless this is 0.
  int64_t grid_cap = 0;
  // It shortens the first axis until the chip holds all the programs at once, if it can.
  bool is_persistent = false;

  static constexpr std::tuple kFields{
      Field{"stage", &Properties::stage},
      Field{"vector_cores", &Properties::vector_cores},
      Field{"blocks_per_ai_core", &Properties::blocks_per_ai_core},
      Field{"loops_over_grid", &Properties::loops_over_grid},
      Field{"orders_l0", &Properties::orders_l0},
      Field{"splits_subtiles", &Properties::splits_subtiles},
      Field{"orders_cores", &Properties::orders_cores},
      Field{"vector_cores_can_race", &Properties::vector_cores_can_race},
      Field{"locks_merges", &Properties::locks_merges},
      Field{"shares_merge_lock", &Properties::shares_merge_lock},
      Field{"vector_cores_take_turns", &Properties::vector_cores_take_turns},
      Field{"overflows", &Properties::overflows},
      Field{"imported", &Properties::imported},
      Field{"workspace_bytes", &Properties::workspace_bytes},
      Field{"grid_divisors", &Properties::grid_divisors},
      Field{"grid_cap", &Properties::grid_cap},
      Field{"is_persistent", &Properties::is_persistent},
  };
};

struct Program : Properties {
  std::string name;
  Loc loc;
  IdVector<ParamId, Param> params;
  IdVector<RegId, Register> registers;
  IdVector<BufferId, Buffer> buffers;
  IdVector<FlagId, Flag> flags;
  std::vector<Instr> code;
  std::vector<CoreUse> cores;  // one for each of the chip's kinds

  // Adds a parameter, and returns its register. Parameters come before any other new register.
  Operand add_param(Param param, DType dtype);
  Operand add_register(DType dtype, std::optional<int64_t> constant = {});
  // Adds a buffer, and returns a dense view of all of it.
  Operand add_buffer(Space space, DType dtype, const Shape& shape, Loc loc);

  // Returns the number of arguments that a caller passes, which leaves out the workspace.
  size_t argument_count() const { return params.size() - (workspace_bytes > 0 ? 1 : 0); }
  // Returns whether a transfer with this origin goes to an imported program's workspace.
  bool is_workspace(ParamId origin) const { return origin == ParamId(argument_count()); }

  Space space_of(const Operand& view) const { return buffers[view.buffer].space; }
  std::optional<int64_t> constant(const Operand& operand) const;
  // Returns the pipe that runs a `set_flag`.
  Unit setter_of(const Instr& set) const;
  // Returns how many blocks a chip with this number of AI Cores holds at once.
  int resident_blocks(int ai_cores) const { return ai_cores * blocks_per_ai_core; }
  // Returns the end of the highest buffer in a memory.
  int64_t peak_bytes(Space space) const;
  // Returns whether the instruction moves data to or from GM, the workspace included.
  bool touches_gm(const Instr& instr) const;
  // Returns the view of the workspace that the instruction reads or writes, or null.
  const Operand* workspace_view(const Instr& instr) const;
  // Returns the registers on which an instruction's cost depends, in the order of the trace: those
  // of its steps, and its run-time extents unless a footprint shows them. None is a constant.
  std::vector<RegId> size_registers(const Instr& instr) const;
};

// Returns a program for this chip that has the built-in registers, and no parameters or code yet.
Program empty_program(std::string name, Loc loc, const Chip& chip);

}  // namespace piton::buffer
