// Builds a function op by op, and optimises as it goes. It folds integer constants, reuses equal
// ops, hoists invariant ops out of loops, and applies elementwise ops before a broadcast and not
// after. Every pass that rebuilds a function therefore also cleans it up.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "ir/tile/ir.h"

namespace piton::tile {

class Builder {
 public:
  // Fills region `index` of a control op, given its arguments, and sets its yields.
  using RegionBody = std::function<void(size_t index, Block& region)>;

  Builder(std::string name, Loc loc);

  Value add_param(Param param, DType dtype);
  Function finish();

  const Function& function() const { return function_; }
  const Type& type(Value value) const { return function_.type(value); }

  // Adds an op that has no results yet, and returns its results, or existing values that equal
  // them. All the helpers below call this.
  Values emit(Op op, const std::vector<Type>& result_types);
  Value emit(Opcode opcode, Values operands, const Type& type, Attrs attrs = {});

  Value constant(DType dtype, int64_t encoded);
  Value i32(int64_t value) { return constant(DType::I32, value); }
  Value i64(int64_t value) { return constant(DType::I64, value); }
  Value math(MathOp op, const Values& operands);
  Value add(Value a, Value b) { return math(MathOp::Add, {a, b}); }
  Value sub(Value a, Value b) { return math(MathOp::Sub, {a, b}); }
  Value mul(Value a, Value b) { return math(MathOp::Mul, {a, b}); }
  Value cast(Value value, DType to, MathOp how = MathOp::Cast);
  Value broadcast(Value value, const Shape& shape);
  Value reshape(Value value, const Shape& shape);
  Value transpose(Value value, const Shape& order);
  // Returns a tile that holds 0, 1, 2, ... along one axis, and whose other extents are 1.
  Value iota(int64_t length, size_t axis = 0, size_t rank = 1);
  // Steps default to 1.
  Value slice(Value tile, const Values& starts, const Shape& shape, Shape steps = {});
  Value insert(Value tile, Value part, const Values& starts, Shape steps = {});
  Value extract(Value tile, const Values& indices);
  Value first_element(Value tile);

  // Adds a `for`, a `loop` or an `if`. The last `carried` operands of a loop are its initial
  // values.
  Values control(Op op, size_t carried, const RegionBody& body);
  Values counted_loop(Value start, Value stop, Value step, const Values& inits,
                      const std::function<Values(Value counter, const Values& carried)>& body,
                      LoopKind kind = LoopKind::Serial);
  Values branch(Value condition, const std::function<Values(bool taken)>& body);

  Loc loc;  // the line that each new op gets
  // Whether to verify each op before it is simplified, which a reader of untrusted input needs.
  bool verifies = false;

 private:
  using Key = std::tuple<Opcode, Values, Attrs, DType, Shape, Space>;
  struct Scope {
    Block block;
    bool is_loop = false;
    std::map<Key, Value> known;  // the results of the ops that may be reused
  };

  Value simplify(const Op& op, const Type& result);
  Value simplify_math(const Op& op, const Type& result);
  Value simplify_view(const Op& op, const Type& result);
  Value elementwise(MathOp op, const Values& operands, DType result);
  Value new_value(Type type, size_t depth);
  size_t hoisted_depth(const Op& op) const;

  Function function_;
  std::vector<Scope> scopes_;  // the blocks under construction, outermost first
  std::vector<size_t> depth_;  // for each value, the depth of the scope that defines it
  size_t emitted_ = 0;         // counts calls of `emit`, to space out the stop points
};

// Returns the shape that the operands of an elementwise op broadcast to.
Shape joint_shape(const Function& function, const Values& operands);

}  // namespace piton::tile
