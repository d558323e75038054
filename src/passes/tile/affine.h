// Describes integer tiles as affine functions of the lane, and masks as bounds on each axis. Both
// descriptions are made of scalars, so that `analyze-access` can put them in a DMA descriptor.
#pragma once

#include <optional>

#include "ir/tile/builder.h"
#include "ir/tile/dma.h"
#include "target/toolchain.h"

namespace piton::passes {

// The affine form of an integer tile.
// Lane (i, j, ...) holds offset + i * strides[0] + j * strides[1] + ... + the sum of the terms.
// An axis of extent 1 has stride 0, so broadcasting leaves the form as it is.
struct Affine {
  tile::Value offset;
  tile::Values strides;
  std::vector<tile::Term> terms;

  bool differs_only_in_offset(const Affine& other) const {
    return strides == other.strides && terms == other.terms;
  }
};

// The box of a mask: the bounds on each axis outside which it is false. A bound may be absent.
struct Box {
  tile::Values begin;
  tile::Values end;
  tile::Value enabled = {};  // a scalar condition on the whole tile
  bool is_discrete = false;  // the mask may also be false inside the bounds
};

// Holds the affine form or the box of each value of a function, while a pass rebuilds that
// function.
class AffineForms {
 public:
  using Lookup = std::function<tile::Value(tile::Value)>;

  // `get` gives the builder's value for one of `source`. `as_vendor` is as in analyze_access.h.
  AffineForms(const tile::Function& source, tile::Builder& builder, Lookup get,
              const Toolchain& toolchain, bool as_vendor);

  // Derives the form of the op's result from those of its operands.
  void derive(const tile::Op& op);
  void assume(tile::Value value, Affine form) { affine_[value] = std::move(form); }

  // These two always succeed. A tile with no structure is one term, and such a mask is discrete.
  Affine affine(tile::Value value, size_t rank);
  Box box(tile::Value mask, size_t rank);

  // Returns whether a mask bounds only ranges, and their quotients and remainders by constants. The
  // real front end splits such an axis in two, and then has a box.
  bool is_box_when_split(tile::Value mask) const;

  // Returns whether the real front end loads these irregular addresses a row at a time. It does not
  // if they depend on a tile that a loop carries: it then loads single elements. Nor does it if
  // they are only quotients and remainders of ranges by constants, which it turns into regular
  // axes.
  bool is_gathered_by_rows(tile::Value addresses) const;

  // Returns whether a box has a comparison in which the real front end cannot see the range.
  bool hides_a_range(tile::Value mask) const;

  bool is_zero(tile::Value value) const { return b_.function().constant(value) == 0; }
  bool has_no_strides(const Affine& form) const;

 private:
  std::optional<Affine> derive_affine(const tile::Op& op);
  std::optional<Affine> derive_math(const tile::Op& op);
  std::optional<Affine> derive_sum(const tile::Op& op);
  std::optional<Affine> derive_product(const tile::Op& op);
  std::optional<Affine> derive_reshape(const tile::Op& op);
  Affine derive_slice(const tile::Op& op);
  std::optional<Box> derive_box(const tile::Op& op);
  std::optional<Box> derive_comparison(const tile::Op& op);
  bool hides_range(tile::Value tile) const;
  Affine each_scalar(Affine form, const Lookup& change);
  bool is_uniform(const Affine& form) const { return form.terms.empty() && has_no_strides(form); }

  const tile::Function& source_;
  tile::Builder& b_;
  Lookup get_;
  bool as_vendor_;
  bool sees_more_ranges_;
  tile::ValueMap<std::optional<Affine>> affine_;
  tile::ValueMap<std::optional<Box>> boxes_;
};

inline tile::Value clamped(tile::Builder& b, tile::Value value, tile::Value low, tile::Value high) {
  return b.math(MathOp::Min, {b.math(MathOp::Max, {value, low}), high});
}

inline bool can_index(const tile::Type& type) {
  return !type.is_scalar() && (type.dtype == DType::I32 || type.dtype == DType::I64);
}

}  // namespace piton::passes
