// The tile IR: typed SSA values, structured control flow, and a source line on every op.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ir/math_op.h"
#include "ir/tile/opcode.h"
#include "support/dtype.h"
#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

namespace piton::tile {

// The type of a tile, or of a scalar, which has no axes. An address is an i64.
struct Type {
  DType dtype = DType::I32;
  Shape shape = {};
  Space space = Space::UB;

  bool is_scalar() const { return shape.empty(); }
  size_t rank() const { return shape.size(); }
  bool operator==(const Type&) const = default;
};

// An index into the function's values. The default stands for an absent operand.
struct Value {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;

struct Op;

struct Block {
  Values args;  // a `for` body has its counter first, then the carried values
  std::vector<const Op*> ops;
  Values yields;    // one for each result of the enclosing op
  Value condition;  // in the body of a `loop`, says whether to run again
};

struct Op {
  Opcode opcode = Opcode::Undef;
  Values operands = {};
  Attrs attrs = {};
  std::string text = {};  // the prefix of a `print`, or the message of an `assert`
  Values results = {};
  std::vector<Block> regions = {};
  Loc loc = {};

  Value result() const { return results[0]; }
  MathOp math() const { return attrs.math; }
  bool is(MathOp op) const { return opcode == Opcode::Math && math() == op; }
  bool is_loop() const { return opcode == Opcode::For || opcode == Opcode::Loop; }
  // These return the values that a loop carries: the initial ones, and the body's arguments.
  Values inits() const;
  Values carried() const;
  // Returns every value that can become result `index` of a loop or a branch.
  Values incoming(size_t index) const;
};

struct Param {
  std::string name;
  bool is_pointer = false;
  // An earlier parameter whose tensor this one overlaps. Pointers are otherwise taken to be apart.
  ParamId same_memory_as = {};
};

// The facts that hold for a function as a whole.
struct Properties {
  bool splits_subtiles = false;  // the compiler, not the author, shared work between Vector cores
  bool vendor_splits = false;    // the real compiler would share it too

  static constexpr std::tuple kFields{Field{"splits_subtiles", &Properties::splits_subtiles},
                                      Field{"vendor_splits", &Properties::vendor_splits}};
};

class Function {
 public:
  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  Function(Function&&) = default;
  Function& operator=(Function&&) = default;
  ~Function() = default;

  const Type& type(Value value) const { return values_[value.id].type; }
  // Returns the op that defines a value, or null for the argument of a block.
  const Op* def(Value value) const { return values_[value.id].def; }
  const Op* def(Value value, Opcode opcode) const;
  size_t value_count() const { return values_.size(); }
  size_t op_count() const { return ops_.size(); }

  // Returns the bits of a constant scalar, or of a tile filled with one.
  std::optional<int64_t> constant(Value value) const;
  // Returns the operand of a broadcast, and any other value unchanged.
  Value unbroadcast(Value value) const;

  Value add_value(Type type);
  const Op& add_op(Op op);

  std::string name;
  Loc loc;
  std::vector<Param> params;  // one for each argument of the body
  Properties properties;
  Block body;

 private:
  struct ValueInfo {
    Type type;
    const Op* def = nullptr;
  };
  // These are deques, so that references stay valid while the function grows.
  std::deque<ValueInfo> values_;
  std::deque<Op> ops_;
};

// A side table with an entry for each value of a function.
template <class T>
class ValueMap {
 public:
  explicit ValueMap(const Function& function, const T& initial = T{})
      : entries_(function.value_count(), initial) {}

  decltype(auto) operator[](Value value) { return entries_[value.id]; }
  decltype(auto) operator[](Value value) const { return entries_[value.id]; }

 private:
  std::vector<T> entries_;
};

// Visits every op in source order, a control op before those inside it.
template <class Visit>
void walk(const Block& block, const Visit& visit) {
  for (const Op* op : block.ops) {
    visit(*op);
    for (const Block& region : op->regions) walk(region, visit);
  }
}

// Visits every value that an op, or anything inside it, reads.
template <class Visit>
void for_each_use(const Op& op, const Visit& visit) {
  for (const Value operand : op.operands) {
    if (operand) visit(operand);
  }
  for (const Block& region : op.regions) {
    for (const Op* inner : region.ops) for_each_use(*inner, visit);
    for (const Value yielded : region.yields) visit(yielded);
    if (region.condition) visit(region.condition);
  }
}

ValueMap<int> count_uses(const Function& function);
bool contains_op(const Function& function, Opcode opcode);

// Returns whether the op must run even when nothing uses its results.
bool has_side_effect(const Op& op);

}  // namespace piton::tile
