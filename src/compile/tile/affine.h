// What access analysis knows about integer tiles and masks, in terms of scalars.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/dma.h"

namespace piton::compile {

// Lane (i, j, ...) holds offset + i * strides[0] + j * strides[1] + ... + the sum of the terms.
// An axis of extent 1 has stride 0, so broadcasting leaves the form as it is.
struct Affine {
  ir::Value offset;
  ir::Values strides;
  std::vector<ir::Term> terms;

  bool differs_only_in_offset(const Affine& other) const {
    return strides == other.strides && terms == other.terms;
  }
};

// A mask is false outside these bounds. Absent values do not bound.
struct Box {
  ir::Values begin;
  ir::Values end;
  ir::Value enabled = {};    // a scalar condition on the whole tile
  bool is_discrete = false;  // the mask may also be false inside the bounds
};

// Both forms for each value of a function, kept up as a pass rebuilds it.
class AffineForms {
 public:
  using Lookup = std::function<ir::Value(ir::Value)>;

  // `get` gives the builder's value for one of `source`. `as_vendor` is as in analyze_access.h.
  AffineForms(const ir::Function& source, ir::Builder& builder, Lookup get, bool as_vendor);

  // Derives the form of the op's result from those of its operands.
  void derive(const ir::Op& op);
  void assume(ir::Value value, Affine form) { affine_[value] = std::move(form); }

  // Never fail: a tile with no structure is one term, and a mask with none is discrete.
  Affine affine(ir::Value value, size_t rank);
  Box box(ir::Value mask, size_t rank);

  // Whether a mask bounds only ranges, and their quotients and remainders by constants. The real
  // front end splits such an axis in two, and then has a box.
  bool is_box_when_split(ir::Value mask) const;

  // Whether the real front end may load these irregular addresses a row at a time. It goes element
  // by element if they depend on a tile that a loop carries, and it finds regular axes in quotients
  // and remainders of fixed ranges by constants.
  bool is_gathered_by_rows(ir::Value addresses) const;

  bool is_zero(ir::Value value) const { return b_.function().constant(value) == 0; }
  bool has_no_strides(const Affine& form) const;

 private:
  std::optional<Affine> derive_affine(const ir::Op& op);
  std::optional<Affine> derive_math(const ir::Op& op);
  std::optional<Affine> derive_sum(const ir::Op& op);
  std::optional<Affine> derive_product(const ir::Op& op);
  std::optional<Affine> derive_reshape(const ir::Op& op);
  Affine derive_slice(const ir::Op& op);
  std::optional<Box> derive_box(const ir::Op& op);
  std::optional<Box> derive_comparison(const ir::Op& op);
  bool hides_range(ir::Value tile) const;
  Affine each_scalar(Affine form, const Lookup& change);
  bool is_uniform(const Affine& form) const { return form.terms.empty() && has_no_strides(form); }

  const ir::Function& source_;
  ir::Builder& b_;
  Lookup get_;
  bool as_vendor_;
  ir::ValueMap<std::optional<Affine>> affine_;
  ir::ValueMap<std::optional<Box>> boxes_;
};

inline bool can_index(const ir::Type& type) {
  return !type.is_scalar() && (type.dtype == DType::I32 || type.dtype == DType::I64);
}

}  // namespace piton::compile
