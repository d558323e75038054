// Builds a function op by op. As it goes it folds integer constants, shares equal ops, moves
// invariant ops out of loops and computes on tiles before they are broadcast, so every pass that
// rebuilds a function also cleans it up.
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

  // The general form, which the helpers below go through. The op has no results or regions yet.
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
  // 0, 1, 2, ... along one axis of a tile whose other extents are 1.
  Value iota(int64_t length, size_t axis = 0, size_t rank = 1);
  // Steps default to 1.
  Value slice(Value tile, const Values& starts, const Shape& shape, Shape steps = {});
  Value insert(Value tile, Value part, const Values& starts, Shape steps = {});
  Value extract(Value tile, const Values& indices);
  Value first_element(Value tile);

  // A `for`, `loop` or `if`; the last `carried` operands of a loop are its initial values.
  Values control(Op op, size_t carried, const RegionBody& body);
  Values counted_loop(Value start, Value stop, Value step, const Values& inits,
                      const std::function<Values(Value counter, const Values& carried)>& body,
                      LoopKind kind = LoopKind::Serial);
  Values branch(Value condition, const std::function<Values(bool taken)>& body);

  Loc loc;                // given to each new op
  bool verifies = false;  // each op before it is simplified, for a reader of untrusted input

 private:
  using Key = std::tuple<Opcode, Values, Attrs, DType, Shape, Space>;
  struct Scope {
    Block block;
    bool is_loop = false;
    std::map<Key, Value> known;
  };

  Value simplify(const Op& op, const Type& result);
  Value simplify_math(const Op& op, const Type& result);
  Value simplify_view(const Op& op, const Type& result);
  Value elementwise(MathOp op, const Values& operands, DType result);
  Value new_value(Type type, size_t depth);
  size_t hoisted_depth(const Op& op) const;

  Function function_;
  std::vector<Scope> scopes_;  // the blocks under construction, outermost first
  std::vector<size_t> depth_;  // of the scope that defines each value
  size_t emitted_ = 0;         // those that were folded or shared too
};

// The shape that the operands of an elementwise op broadcast to.
Shape joint_shape(const Function& function, const Values& operands);

}  // namespace piton::tile
