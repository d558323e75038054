// The state of one import, shared by the files that each translate a family of Triton ops.
#pragma once

#include <functional>
#include <unordered_map>

#include "frontend/mlir/mlir.h"
#include "frontend/triton/import.h"
#include "ir/tile/builder.h"
#include "support/error.h"

namespace piton::triton {

using mlir::Operation;
using tile::Opcode;
using tile::Value;
using tile::Values;

struct SourceType {
  tile::Type type;               // i64 for pointers
  std::optional<DType> pointee;  // set for pointers
  bool is_window = false;        // it is a block pointer or a descriptor; `type` is its tile's
};

// The state that a kernel's importer shares with the importers of its reductions' combiners.
struct Import {
  const mlir::Module& module;
  const std::vector<std::string>& library;
  std::vector<Notice>* notices;
  bool marks_outside;
  std::unordered_map<std::string, const Operation*> functions = {};
  int depth = 0;
  int64_t steps = 0;
  int64_t outside_marks = 0;
};

// A handler translates one op, through this class. It may index the op's parts with `at` and no
// check of its own: the importer turns std::out_of_range into an error about malformed IR.
class Importer {
 public:
  Importer(Import& shared, tile::Builder& builder);

  void import_kernel(const Operation& function);

  SourceType parse_type(std::string_view text) const;
  tile::Type result_type(const Operation& op, size_t index = 0) const;

  // Records that a loop's last arguments start as its last operands.
  void note_initial_values(const Values& args, const Values& operands);
  // Returns what a carried value is before all its loops, or else the value itself.
  Value initial_value(Value value) const;

  // Returns the values that stand for an operand: several scalars for a window, or else one value.
  const Values& parts(const Operation& op, size_t index) const;
  Value operand(const Operation& op, size_t index) const { return parts(op, index).at(0); }
  Values operands(const Operation& op, size_t first = 0) const;
  void define(const Operation& op, Value value) { define_all(op, {value}); }
  void define_all(const Operation& op, const Values& flat);

  // Translates a region with these arguments, and returns the operands of its last op.
  Values inline_region(const mlir::Region& region, const Values& args);
  Values call(const Operation& op);
  // Imports the combiner of a reduction or a scan as a function of its own, which yields its
  // results.
  tile::Function combiner_of(const Operation& op);
  // Translates a region of scalar ops for all the lanes of its arguments at once.
  Values inline_for_lanes(const mlir::Region& region, const Values& tiles);
  // Emits a branch. If it is for all lanes, both sides are computed, and then selected between.
  Values branch(Value condition, const std::function<Values(bool taken)>& side);
  // Returns a value that all lanes share, such as a loop's bound, as a scalar.
  Value uniform(Value value) const;

  template <class... Parts>
  [[noreturn]] void unsupported(const Parts&... parts) const {
    fail(Fault::Unsupported, b.loc, parts...);
  }

  void notice(std::string text) const;

  // Returns a new number for the lanes outside a block pointer's shape, or 0 if they get no mark.
  int64_t next_outside_mark() { return shared_.marks_outside ? ++shared_.outside_marks : 0; }

  // Refuses IR that Triton would not have made.
  void require(bool holds, const Operation& op, std::string_view complaint) const;

  tile::Builder& b;

 private:
  Values run_block(const mlir::Region& region, const mlir::Block& block, const Values& args);
  Values jump(const mlir::Region& region, std::string_view label, const Values& args);
  void translate(const Operation& op);
  void locate(const Operation& op);
  template <class Names>
  void bind(const Names& names, const mlir::Names& types, const Values& flat);

  Import& shared_;
  std::unordered_map<std::string_view, Values> scope_;
  std::map<Value, Value> initial_values_;
  Shape lanes_;  // within `inline_for_lanes`, the shape that stands for a scalar
};

inline constexpr std::string_view kParallelLoopMarker = "parallel_loop";

using Handler = std::function<void(Importer& in, const Operation& op)>;
using Handlers = std::unordered_map<std::string_view, Handler>;

Handlers arithmetic_handlers();
Handlers control_handlers();
Handlers map_handlers();
Handlers memory_handlers();
Handlers reduction_handlers();
Handlers tile_handlers();

// Returns how many scalars stand for a window on a tile of this rank.
constexpr size_t window_parts(size_t rank) { return 2 + 3 * rank; }

}  // namespace piton::triton
