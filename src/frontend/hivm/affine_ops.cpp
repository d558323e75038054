// This file imports the ops of the dialect `affine`, which compute indices with an affine map such
// as `affine_map<()[s0, s1] -> (s0 * 64 + s1 mod 2, 4096)>`.
#include <algorithm>

#include "frontend/hivm/importer.h"
#include "support/scanner.h"

namespace piton::hivm {
namespace {

// This class reads a map, and emits the code for each part as it goes.
class MapReader {
 public:
  MapReader(Importer& in, const mlir::Operation& op)
      : in_(in), op_(op), text_(text_of_map(), "an affine map") {}

  std::vector<Scalar> run() {
    text_.expect("affine_map<(");
    read_names(")");
    if (text_.accept("[")) read_names("]");
    in_.require_valid(names_.size() == op_.operands.size(), "does not fit its map");
    text_.expect("->");
    text_.expect("(");
    std::vector<Scalar> results;
    text_.list(")", [&] { results.push_back(read_sum()); });
    in_.require_valid(!results.empty(), "has a map with no result");
    return results;
  }

 private:
  std::string_view text_of_map() const {
    const std::string_view text = op_.attr("map");
    if (!text.starts_with('#')) return text;
    const auto found = in_.module.aliases.find(text.substr(1));
    in_.require_valid(found != in_.module.aliases.end(), "names a map that is not defined");
    return found->second;
  }

  void read_names(std::string_view close) {
    text_.list(close, [&] { names_.push_back(text_.word()); });
  }

  Scalar read_sum() {
    const Scanner::Nested nested(text_);
    Scalar sum = read_product();
    while (text_.peek() == '+' || text_.peek() == '-') {
      const bool adds = text_.accept("+");
      if (!adds) text_.expect("-");
      sum = in_.binary(adds ? MathOp::Add : MathOp::Sub, sum, read_product());
    }
    return sum;
  }

  Scalar read_product() {
    for (Scalar value = read_factor();;) {
      if (text_.accept("*")) {
        value = in_.mul(value, read_factor());
      } else if (text_.accept_word("floordiv")) {
        value = floor_divide(value, read_factor());
      } else if (text_.accept_word("ceildiv")) {
        const Scalar negated = minus(value);
        value = minus(floor_divide(negated, read_factor()));
      } else if (text_.accept_word("mod")) {
        value = modulo(value, read_factor());
      } else {
        return value;
      }
    }
  }

  Scalar read_factor() {
    const Scanner::Nested nested(text_);
    if (text_.accept("-")) return minus(read_factor());
    if (text_.accept("(")) {
      Scalar value = read_sum();
      text_.expect(")");
      return value;
    }
    if (text_.peek() >= '0' && text_.peek() <= '9') return in_.index(text_.integer());
    const auto found = std::ranges::find(names_, text_.word());
    in_.require_valid(found != names_.end(), "has a map with an unknown name");
    return in_.position(op_, found - names_.begin());
  }

  Scalar minus(const Scalar& value) { return in_.binary(MathOp::Sub, in_.index(0), value); }
  Scalar is_negative(const Scalar& value) { return in_.binary(MathOp::Lt, value, in_.index(0)); }

  // These two take the divisor to be positive, as MLIR's lowering of a map does.
  Scalar floor_divide(const Scalar& value, const Scalar& divisor) {
    const Scalar flips = is_negative(value);
    const auto flipped = [&](const Scalar& each) {
      return in_.select(flips, in_.binary(MathOp::Sub, in_.index(-1), each), each);
    };
    return flipped(in_.binary(MathOp::DivS, flipped(value), divisor));
  }

  Scalar modulo(const Scalar& value, const Scalar& divisor) {
    const Scalar rest = in_.binary(MathOp::RemS, value, divisor);
    const Scalar wraps = is_negative(rest);
    Scalar result = in_.select(wraps, in_.add(rest, divisor), rest);
    if (in_.known(divisor) > 0) result.most = std::min(result.most, divisor.most - 1);
    return result;
  }

  Importer& in_;
  const mlir::Operation& op_;
  Scanner text_;
  std::vector<std::string_view> names_;
};

void import_apply(Importer& in, const mlir::Operation& op) {
  const std::vector<Scalar> results = MapReader(in, op).run();
  in.define(op, {results.begin(), results.end()});
}

Handler extreme(MathOp math) {
  return [math](Importer& in, const mlir::Operation& op) {
    const std::vector<Scalar> results = MapReader(in, op).run();
    Scalar best = results[0];
    for (size_t i = 1; i < results.size(); ++i) best = in.binary(math, best, results[i]);
    in.define(op, {best});
  };
}

}  // namespace

Handlers affine_handlers() {
  return {
      {"affine.apply", import_apply},
      {"affine.min", extreme(MathOp::Min)},
      {"affine.max", extreme(MathOp::Max)},
  };
}

}  // namespace piton::hivm
