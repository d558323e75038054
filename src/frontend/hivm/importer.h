// `Importer` holds the state of one import. The handlers of HIVM's ops, which are in the files
// named `*_ops.cpp`, read their operands from it and give it their results.
#pragma once

#include <set>
#include <variant>

#include "frontend/hivm/builder.h"
#include "frontend/hivm/types.h"
#include "frontend/mlir/mlir.h"

namespace piton::hivm {

// A value that has no counterpart in the buffer IR. It is an error only if an op needs it.
struct Unavailable {
  std::string what;
};

// The address of a constant string, which is the prefix of a print or the message of an assertion.
struct Text {
  std::string text;
};

// One integer on Scalar's stack, such as a loop's counter. The back end keeps it in a register.
struct Cell {
  Scalar variable;
};

using Value = std::variant<Unavailable, Scalar, Memref, Text, Cell>;
using Values = std::vector<Value>;

class Importer : public Builder {
 public:
  Importer(buffer::Program& program, const Chip& chip, const mlir::Module& module)
      : Builder(program, chip), module(module) {}

  // Imports a region of one block, whose arguments get these values. Returns its last op, which is
  // not imported, and which must have the name `terminator`.
  const mlir::Operation& import_region(const mlir::Region& region, const Values& args,
                                       std::string_view terminator);

  const Value& value(const mlir::Operation& op, size_t operand) const;
  Values values(const mlir::Operation& op, size_t first = 0) const;
  Scalar as_scalar(const Value& value) const;
  Memref as_memref(const Value& value) const;
  Scalar scalar(const mlir::Operation& op, size_t at) const { return as_scalar(value(op, at)); }
  Memref memref(const mlir::Operation& op, size_t at) const { return as_memref(value(op, at)); }
  // Returns an operand that must be an `index`.
  Scalar position(const mlir::Operation& op, size_t at) const;
  Type result_type(const mlir::Operation& op) const;
  void define(const mlir::Operation& op, const Values& results);

  // HIVM can choose among buffers as it runs, which is how it does double buffering. The
  // result of such a choice is a buffer of its own, which has a copy at each address.
  buffer::BufferId add_choice(Space space);
  void add_alternative(buffer::BufferId choice, buffer::BufferId alternative);
  // Switches a choice to the copy at the memref's address.
  void switch_copy(const Memref& memref);

  // The position of a `rotate` whose copy `finish` has yet to work out, and the address to go by.
  struct Switch {
    size_t at;
    buffer::Operand address;
  };

  // Returns the number of the block, as HIVM reads it.
  Scalar block_index();

  // Returns what a cell holds now, in a register that later stores leave alone.
  Scalar read(const Cell& cell);

  // Returns whether the program links to the library of release 2.1, whose compiler is the first to
  // set this attribute.
  bool has_library_2_1() const { return module.root.has("memref.memref_as_ptr"); }

  const mlir::Module& module;
  // For each buffer of fractals, this has the rows and columns of its matrices (see matrices.h).
  std::map<buffer::BufferId, Shape> matrix_shapes;
  // These are the buffers that the Cube's routines keep in L0A, L0B and BT, by their addresses.
  std::map<std::pair<Space, int64_t>, buffer::BufferId> library_buffers;
  // These are the flags between the cores of a block, by the kind that sets them and their id.
  std::map<std::pair<int, int64_t>, buffer::FlagId> cross_flags;
  // For each flag of a barrier that the core has reached and not yet waited for, this has the
  // offset of its counter and the count to wait for.
  std::map<int64_t, std::pair<Scalar, Scalar>> open_barriers;
  // This numbers the unordered locks, by their offsets. The cell has a bit for each that is held.
  std::map<int64_t, int64_t> unordered_locks;
  Cell held_locks;
  uint64_t control_bits = 0;  // the core's control register, which selects FixPipe's atomics
  std::map<buffer::BufferId, std::set<buffer::BufferId>> alternatives;
  std::vector<Switch> switches;
  // These are the values that each register which holds a stride on chip may have (see strides.h).
  std::map<buffer::RegId, std::set<int64_t>> stride_choices;

 private:
  void import_op(const mlir::Operation& op);

  std::map<std::string, Value, std::less<>> values_;
};

using Handler = std::function<void(Importer& in, const mlir::Operation& op)>;
using Handlers = std::map<std::string_view, Handler>;

Handlers scalar_handlers();
Handlers affine_handlers();
Handlers memref_handlers();
Handlers control_handlers();
Handlers sync_handlers();
Handlers debug_handlers();

// Records that the compiler has wrapped the kernel in a loop, for TRITON_ALL_BLOCKS_PARALLEL. That
// loop counts on the number of cores that the compiler knows for the chip.
void note_loop_over_grid(Importer& in);

// Each of these imports a call and returns true, if the routine is of its kind.
bool import_cube_call(Importer& in, const mlir::Operation& op, std::string_view callee);
bool import_lock_call(Importer& in, const mlir::Operation& op, std::string_view callee);
bool import_libdevice_call(Importer& in, const mlir::Operation& op, std::string_view callee);
bool import_debug_call(Importer& in, const mlir::Operation& op, std::string_view callee);
// Imports a call of any other routine.
void import_call(Importer& in, const mlir::Operation& op);

// The bits of the control register that hold the type of an atomic. All are clear if there is none.
inline constexpr uint64_t kAtomicTypeBits = 0b111U << 6U;

// Returns the user's own line in a location, or else `fallback`.
Loc source_line(const mlir::Module& module, std::string_view loc, Loc fallback);

// Returns the name of the variable that a location gives to the user's line, or an empty string.
std::string variable_name(const mlir::Module& module, std::string_view loc);

// Gives each choice its addresses, completes the switches, and removes unused scalar code.
void finish(Importer& in);

}  // namespace piton::hivm
