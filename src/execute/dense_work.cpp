// This file executes the instructions that work on whole dense tiles, such as reductions, sorts,
// gathers and matrix products, and also prints and assertions.
#include <algorithm>
#include <cmath>

#include "execute/strided.h"
#include "execute/tile_work.h"
#include "ir/buffer/refusal.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

constexpr size_t kMaxPrintedBytes = 64 << 20;

void write_i32(std::byte* to, int64_t index, int64_t value) {
  const auto narrow = static_cast<int32_t>(value);
  std::memcpy(to + 4 * index, &narrow, sizeof narrow);
}

// A `Ranking` maps an element to an unsigned sort key. The element that a min or max op would pick
// has the smallest key. NaN comes first for the ops that propagate it, and last for the others.
class Ranking {
 public:
  Ranking(MathOp op, DType dtype)
      : dtype_(dtype),
        is_unsigned_(op == MathOp::MinU || op == MathOp::MaxU),
        nan_(op == MathOp::Min || op == MathOp::Max ? 0 : ~uint64_t{0}),
        flip_(op == MathOp::Max || op == MathOp::MaxU || op == MathOp::MaxNum ? ~uint64_t{0} : 0) {}

  uint64_t operator()(const std::byte* element) const {
    int64_t value = read_integer(element, byte_size(dtype_));
    if (is_float(dtype_)) {
      if (std::isnan(decode_float(value, dtype_))) return nan_;
      const int64_t magnitude = value & ((int64_t{1} << (bits(dtype_) - 1)) - 1);
      value = value < 0 ? -magnitude : magnitude;
    }
    // The value was sign-extended, which preserves the order of unsigned values too.
    return (static_cast<uint64_t>(value) ^ (is_unsigned_ ? 0 : uint64_t{1} << 63)) ^ flip_;
  }

 private:
  DType dtype_;
  bool is_unsigned_;
  uint64_t nan_;
  uint64_t flip_;
};

// Calls `visit(line, first)` for each one-dimensional slice along the middle axis. `line` numbers
// the slices, and `first` is the index of the slice's first element.
template <class Visit>
void for_each_line(const AxisSplit& extents, const Visit& visit) {
  for (int64_t line = 0; line < extents.outer * extents.inner; ++line) {
    visit(line, line / extents.inner * extents.length * extents.inner + line % extents.inner);
  }
}

std::string show_element(const std::byte* element, DType dtype, bool is_signed, bool in_hex) {
  const int64_t value = read_integer(element, byte_size(dtype));
  const uint64_t pattern =
      static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - 8 * byte_size(dtype)));
  if (in_hex) return cat("0x", std::hex, pattern);
  return is_float(dtype) || is_signed ? show_constant(value, dtype) : std::to_string(pattern);
}

// Returns the offset in bytes of a view's element, which `index` counts in row-major order.
int64_t offset_of(const Operand& view, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = view.shape.size(); axis-- > 0; index /= view.shape[axis])
    offset += index % view.shape[axis] * view.strides[axis];
  return offset * byte_size(view.dtype);
}

// Each public function of this class decodes the instruction of the same name.
class Decoder {
 public:
  Decoder(const Layout& layout, const Instr& instr)
      : layout_(layout),
        instr_(instr),
        out_(place(instr.out)),
        in_(instr.ins.empty() ? Place{} : place(instr.ins[0])) {}

  TileWork iota() const {
    std::vector<int32_t> counts(instr_.out.shape[0]);
    std::iota(counts.begin(), counts.end(), 0);
    return [out = out_, counts, copy = layout_.kernels.copy_rows](Machine& machine) {
      copy(machine.at(out), 0, reinterpret_cast<const std::byte*>(counts.data()), 0,
           4 * std::ssize(counts), 1);
    };
  }

  TileWork read() const {
    return [out = out_, in = in_, size = size()](Machine& machine) {
      const int64_t value = read_integer(machine.at(in), size);
      std::memcpy(machine.at(out), &value, sizeof value);
    };
  }

  TileWork reduce() const {
    const simd::ReduceKernel kernel = layout_.kernels.reduce(instr_.attrs.math, instr_.out.dtype);
    return [kernel, out = out_, in = in_, extents = extents()](Machine& machine) {
      kernel(machine.at(out), machine.at(in), extents);
    };
  }

  TileWork scan() const {
    const simd::ScanKernel kernel = layout_.kernels.scan(instr_.attrs.math, instr_.out.dtype);
    return [kernel, out = out_, in = in_, extents = extents(), reverse = instr_.attrs.reverse](
               Machine& machine) { kernel(machine.at(out), machine.at(in), extents, reverse); };
  }

  TileWork arg_reduce() const {
    return [out = out_, in = in_, extents = extents(), size = size(), rank = ranking(),
            sign = instr_.attrs.takes_last ? -1 : 1](Machine& machine) {
      const std::byte* from = machine.at(in);
      for_each_line(extents, [&](int64_t line, int64_t first) {
        std::pair<uint64_t, int64_t> best{rank(from + first * size), 0};
        for (int64_t k = 1; k < extents.length; ++k) {
          best = std::min(best, {rank(from + (first + k * extents.inner) * size), sign * k});
        }
        write_i32(machine.at(out), line, sign * best.second);
      });
    };
  }

  TileWork sort() const {
    return [out = out_, in = in_, extents = extents(), size = size(),
            rank = ranking()](Machine& machine) {
      const std::byte* from = machine.at(in);
      std::byte* to = machine.at(out);
      const int64_t step = extents.inner * size;
      std::vector<std::pair<uint64_t, int64_t>> order(extents.length);
      for_each_line(extents, [&](int64_t, int64_t first) {
        for (int64_t k = 0; k < extents.length; ++k)
          order[k] = {rank(from + first * size + k * step), k};
        std::ranges::sort(order);
        for (int64_t k = 0; k < extents.length; ++k) {
          copy_line(to + first * size + k * step, 0, from + first * size + order[k].second * step,
                    0, 1, size);
        }
      });
    };
  }

  TileWork gather() const {
    const Operand& indices = instr_.ins[1];
    return [out = out_, in = in_, source = extents(), size = size(), loc = instr_.loc,
            index_at = place(indices), index_size = byte_size(indices.dtype),
            picked = split_at(indices.shape, instr_.attrs.axis)](Machine& machine) {
      const std::byte* from = machine.at(in);
      const std::byte* index = machine.at(index_at);
      std::byte* to = machine.at(out);
      for (int64_t row = 0; row < picked.outer * picked.length; ++row) {
        const int64_t first = row / picked.length * source.length;
        for (int64_t i = 0; i < picked.inner; ++i, index += index_size, to += size) {
          const int64_t k = read_integer(index, index_size);
          if (k < 0 || k >= source.length) {
            fail(Fault::Memory, loc, "program ", machine.program_id(), " gathers index ", k,
                 " along an axis of ", source.length);
          }
          copy_line(to, 0, from + ((first + k) * source.inner + i) * size, 0, 1, size);
        }
      }
    };
  }

  // Values outside the bins are not counted.
  TileWork histogram() const {
    return [out = out_, in = in_, size = size(), mask = place(instr_.ins[1]),
            is_masked = static_cast<bool>(instr_.ins[1]), length = instr_.ins[0].shape[0],
            bins = instr_.out.shape[0]](Machine& machine) {
      std::byte* counts = machine.at(out);
      std::memset(counts, 0, 4 * bins);
      for (int64_t i = 0; i < length; ++i) {
        const int64_t bin = read_integer(machine.at(in) + i * size, size);
        if (bin < 0 || bin >= bins || (is_masked && machine.at(mask)[i] == std::byte{})) continue;
        write_i32(counts, bin, read_integer(counts + 4 * bin, 4) + 1);
      }
    };
  }

  TileWork mmad() const {
    const Operand& sum = instr_.out;
    const simd::Product shape{nullptr,
                              nullptr,
                              nullptr,
                              sum.shape[0],
                              sum.shape[1],
                              instr_.ins[0].shape[1],
                              sum.strides[0],
                              static_cast<bool>(instr_.ins[2]),
                              !is_float(sum.dtype)};
    return [shape, c = out_, a = in_, b = place(instr_.ins[1]),
            multiply = layout_.kernels.multiply](Machine& machine) {
      simd::Product product = shape;
      product.a = reinterpret_cast<const float*>(machine.at(a));
      product.b = reinterpret_cast<const float*>(machine.at(b));
      product.c = machine.at(c);
      multiply(product);
    };
  }

  TileWork print() const {
    return [in = in_, instr = &instr_](Machine& machine) {
      const Operand& value = instr->ins[0];
      const Shape strides = dense_strides(value.shape);
      std::string& printed = machine.launch->printed;
      const std::string program = machine.program_id();
      for (int64_t i = 0; i < element_count(value.shape); ++i) {
        size_t axis = 0;
        const std::string index =
            join(strides, ", ", [&](int64_t stride) { return i / stride % value.shape[axis++]; });
        printed += cat("pid ", program, value ? cat(" idx (", index, ')') : "", instr->text);
        if (value) {
          printed += show_element(machine.at(in) + offset_of(value, i), value.dtype,
                                  instr->attrs.is_signed, instr->attrs.hex);
        }
        printed += '\n';
        if (printed.size() > kMaxPrintedBytes)
          fail(Fault::Limit, instr->loc, "one launch prints more than 64 MiB");
      }
    };
  }

  TileWork watch() const {
    std::vector<Place> places;
    places.reserve(instr_.ins.size());
    for (const Operand& in : instr_.ins) places.push_back(place(in));
    return [out = out_, places, instr = &instr_](Machine& machine) {
      if (machine.launch->watcher == nullptr)
        fail(Fault::Invalid, instr->loc, "a program with a `watch` runs only under the checker");
      std::vector<const std::byte*> ins;
      ins.reserve(places.size());
      for (const Place& in : places) ins.push_back(machine.at(in));
      machine.launch->watcher->watch(machine, *instr, machine.at(out), ins);
    };
  }

  TileWork check() const {
    const Operand& condition = instr_.ins[0];
    const int64_t elements = element_count(condition.shape);
    const int64_t run = condition.is_dense() ? elements : 1;
    return [in = in_, instr = &instr_, elements, run](Machine& machine) {
      for (int64_t i = 0; i < elements; i += run) {
        if (std::memchr(machine.at(in) + offset_of(instr->ins[0], i), 0, run) == nullptr) continue;
        if (instr->text.starts_with(buffer::kRefusalPrefix))
          fail(Fault::Unsupported, instr->loc, instr->text);
        fail(Fault::Assertion, instr->loc, "assertion failed in program ", machine.program_id(),
             ": ", instr->text);
      }
    };
  }

 private:
  Place place(const Operand& operand) const {
    return layout_.place(layout_.on_host(operand), instr_.loc);
  }
  int64_t size() const { return byte_size(instr_.ins[0].dtype); }
  AxisSplit extents() const { return split_at(instr_.ins[0].shape, instr_.attrs.axis); }
  Ranking ranking() const { return {instr_.attrs.math, instr_.ins[0].dtype}; }

  const Layout& layout_;
  const Instr& instr_;
  Place out_;
  Place in_;
};

}  // namespace

TileWork decode_dense(Layout& layout, const Instr& instr) {
  const Decoder decoder(layout, instr);
  switch (instr.op) {
    case Op::Iota: return decoder.iota();
    case Op::Read: return decoder.read();
    case Op::Reduce: return decoder.reduce();
    case Op::ArgReduce: return decoder.arg_reduce();
    case Op::Scan: return decoder.scan();
    case Op::Sort: return decoder.sort();
    case Op::Gather: return decoder.gather();
    case Op::Histogram: return decoder.histogram();
    case Op::Mmad: return decoder.mmad();
    case Op::Print: return decoder.print();
    case Op::Watch: return decoder.watch();
    case Op::Assert: return decoder.check();
    default: fail(Fault::Internal, instr.loc, "the executor does not know ", name(instr.op));
  }
}

}  // namespace piton::execute
