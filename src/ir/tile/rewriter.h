// The base of the tile passes: reads one function and builds another. A pass overrides `rewrite`
// for the ops that it changes and leaves the rest to `copy`.
#pragma once

#include <functional>

#include "ir/tile/builder.h"

namespace piton::tile {

class Rewriter {
 public:
  explicit Rewriter(const Function& source);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  Function run();

 protected:
  // Builds one region of a rebuilt control op, given its new carried values; returns its yields.
  using RegionRewrite = std::function<Values(const Block& old, const Values& carried)>;

  virtual void rewrite_body() { rewrite_ops(source.body); }
  virtual void rewrite(const Op& op) { copy(op); }
  void rewrite_ops(const Block& block);
  void copy(const Op& op);
  // Copies a loop or a branch. A loop gets `inits` as its initial values.
  void copy_control(const Op& op, const Values& inits);
  // Emits a copy of an op that has one result and no regions, with other operands and another type.
  Value emit_like(const Op& op, Values operands, const Type& type);
  // Emits a loop or a branch like `op`, which may carry a different list of values.
  Values rebuild(const Op& op, const Values& inits, const RegionRewrite& rewrite_region);

  // Returns the new value that stands for an old one.
  virtual Value get(Value old) { return old ? mapped[old] : old; }
  Values get_all(const Values& old);
  void map(Value old, Value replacement) { mapped[old] = replacement; }
  void map_all(const Values& old, const Values& replacements);

  const Function& source;
  Builder b;
  ValueMap<Value> mapped;
};

}  // namespace piton::tile
