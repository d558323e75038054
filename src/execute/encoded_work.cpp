// This file executes SWFT's conversions with a rounding mode, and its instructions on integers that
// have no DType: unsigned ones, and nibbles (4-bit integers, packed two to a byte).
#include <algorithm>
#include <cmath>

#include "execute/strided.h"
#include "execute/tile_work.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

template <class T>
T* elements_at(const Machine& machine, const Place& place) {
  return reinterpret_cast<T*>(machine.at(place));
}

int32_t low_nibble(int32_t byte) { return ((byte & 0xf) ^ 8) - 8; }
int32_t high_nibble(int32_t signed_byte) { return signed_byte >> 4; }

// Calls `visit` with the function that rounds to an integer in the given mode. Rounding to even
// is done by an addition, which avoids a call to libm.
template <class Visit>
void with_rounding(Rounding rounding, const Visit& visit) {
  constexpr double kShift = 0x1.8p52;  // a sum with this has no bits left for a fraction
  switch (rounding) {
    case Rounding::Away: return visit([](double x) { return std::round(x); });
    case Rounding::Down: return visit([](double x) { return std::floor(x); });
    case Rounding::Up: return visit([](double x) { return std::ceil(x); });
    case Rounding::Zero: return visit([](double x) { return std::trunc(x); });
    default: return visit([](double x) { return x + kShift - kShift; });
  }
}

// Converts floats to integers of `width` bits. The result saturates, and NaN gives zero.
TileWork to_integers(const Place& in, const Place& out, int64_t count, int width, Rounding rounding,
                     Encoding encoding) {
  const double lowest = encoding == Encoding::Unsigned ? 0 : -std::ldexp(1, width - 1);
  const double highest = lowest + std::ldexp(1, width) - 1;
  return [=](Machine& machine) {
    const float* from = elements_at<float>(machine, in);
    with_rounding(rounding, [&](const auto& round) {
      const auto integer = [&](int64_t i) {
        const double x = std::isnan(from[i]) ? 0 : from[i];
        return static_cast<int64_t>(round(std::min(std::max(x, lowest), highest)));
      };
      if (encoding == Encoding::Nibbles) {
        auto* to = elements_at<uint8_t>(machine, out);
        for (int64_t i = 0; i < count; i += 2) to[i / 2] = (integer(i) & 0xf) | integer(i + 1) << 4;
        return;
      }
      with_size(width / 8, [&]<class T>(T) {
        T* to = elements_at<T>(machine, out);
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(integer(i));
      });
    });
  };
}

// Converts fp32 to fp16 with round-to-odd. It rounds to nearest, and then moves each result that is
// inexact and even to its neighbour on the other side of the exact value.
TileWork to_odd_halves(Layout& layout, const Instr& instr) {
  const Operand nearest = layout.temporary(2, DType::F32, instr.out.shape);
  const TileWork round = then(decode_copy(layout, instr.out, instr.ins[0], Relu::None, instr.loc),
                              decode_copy(layout, nearest, instr.out, Relu::None, instr.loc));
  return then(
      round,
      [in = layout.place(instr.ins[0], instr.loc), near = layout.place(nearest, instr.loc),
       out = layout.place(instr.out, instr.loc), count = instr.out.shape[0]](Machine& machine) {
        const float* exact = elements_at<float>(machine, in);
        const float* rounded = elements_at<float>(machine, near);
        auto* halves = elements_at<uint16_t>(machine, out);
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          const float a = std::abs(exact[i]);
          const float b = std::abs(rounded[i]);
          // This is written without branches so that the loop vectorises.
          const int towards_exact = (a > b ? 1 : 0) - (a < b ? 1 : 0);
          const int is_even = ~halves[i] & 1;
          halves[i] += towards_exact * is_even;
        }
      });
}

TileWork from_nibbles(Layout& layout, const Instr& instr) {
  const Operand bytes = layout.temporary(2, DType::I8, instr.out.shape);
  const TileWork unpack = [in = layout.place(instr.ins[0], instr.loc),
                           out = layout.place(bytes, instr.loc),
                           count = instr.ins[0].shape[0]](Machine& machine) {
    const int8_t* from = elements_at<int8_t>(machine, in);
    auto* to = elements_at<int8_t>(machine, out);
    for (int64_t i = 0; i < count; ++i) {
      to[2 * i] = static_cast<int8_t>(low_nibble(from[i]));
      to[2 * i + 1] = static_cast<int8_t>(high_nibble(from[i]));
    }
  };
  return then(unpack, decode_copy(layout, instr.out, bytes, Relu::None, instr.loc));
}

// Reinterprets the bytes of L0A or L0B, which the host stores as the floats of their signed values.
// For nibbles, part 0 gives the low ones and part 1 the high ones.
void decode_bytes(float* to, const float* from, int64_t count, Encoding encoding, int part) {
  const auto each = [&](const auto& decode) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(decode(static_cast<int32_t>(from[i])));
  };
  if (encoding == Encoding::Nibbles && part == 0) {
    each([](int32_t byte) { return low_nibble(byte); });
  } else if (encoding == Encoding::Nibbles) {
    each([](int32_t byte) { return high_nibble(byte); });
  } else {
    each([mask = encoding == Encoding::Unsigned ? 0xff : -1](int32_t byte) { return byte & mask; });
  }
}

}  // namespace

TileWork decode_convert(Layout& layout, const Instr& instr) {
  const Operand& in = instr.ins[0];
  const Rounding rounding = instr.attrs.rounding;
  const Encoding to = instr.attrs.to_encoding;
  if (instr.attrs.from_encoding == Encoding::Nibbles) return from_nibbles(layout, instr);
  ensure(is_float(in.dtype) && (instr.out.dtype == DType::F16) == (rounding == Rounding::Odd),
         "a conversion that no cast does", instr.loc);
  if (rounding == Rounding::Odd) return to_odd_halves(layout, instr);
  const Operand wide = layout.temporary(2, DType::F32, in.shape);
  return then(
      decode_copy(layout, wide, in, Relu::None, instr.loc),
      to_integers(layout.place(wide, instr.loc), layout.place(instr.out, instr.loc), in.shape[0],
                  to == Encoding::Nibbles ? 4 : bits(instr.out.dtype), rounding, to));
}

// Nibbles are paired along K, so their matrix product is that of the low nibbles plus that of the
// high nibbles.
TileWork decode_encoded_mmad(Layout& layout, const Instr& instr) {
  struct Factor {
    Place bytes;
    Place values;
    int64_t count;
    Encoding encoding;
  };
  const auto factor = [&](int side) {
    const Operand& view = instr.ins[side];
    return Factor{layout.place(layout.on_host(view), instr.loc),
                  layout.place(layout.temporary(side, DType::F32, view.shape), instr.loc),
                  element_count(view.shape),
                  side == 0 ? instr.attrs.a_encoding : instr.attrs.b_encoding};
  };
  return [a = factor(0), b = factor(1), c = layout.place(instr.out, instr.loc), instr = &instr,
          multiply = layout.kernels.multiply](Machine& machine) {
    const Operand& sum = instr->out;
    for (int part = 0; part < (a.encoding == Encoding::Nibbles ? 2 : 1); ++part) {
      const auto values = [&](const Factor& of) {
        auto* to = elements_at<float>(machine, of.values);
        decode_bytes(to, elements_at<float>(machine, of.bytes), of.count, of.encoding, part);
        return to;
      };
      multiply({values(a), values(b), machine.at(c), sum.shape[0], sum.shape[1],
                instr->ins[0].shape[1], sum.strides[0], part > 0 || instr->ins[2], true});
    }
  };
}

}  // namespace piton::execute
