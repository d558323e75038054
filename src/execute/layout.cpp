#include "execute/layout.h"

#include <algorithm>
#include <map>

#include "ir/buffer/loops.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

constexpr int64_t kSectionAlignment = 256;

bool holds_fp32(Space space) { return space == Space::L0A || space == Space::L0B; }

}  // namespace

Layout::Layout(const Program& program, const simd::Kernels& kernels, CoreImage& image)
    : program(program),
      kernels(kernels),
      image_(image),
      host_bytes_(program.buffers.size() + kTemporaries) {
  // For each buffer that this core uses, find by what factor its addresses are scaled.
  std::map<BufferId, int64_t> factors;
  const auto note = [&](const Operand& view) {
    if (!view.is_view()) return;
    const Space space = program.space_of(view);
    int64_t factor = 1;
    if (holds_fp32(space)) {
      factor = 4;  // enough for a byte to become a float
    } else if (view.dtype == DType::Bool && is_on_chip(space)) {
      factor = 8;  // a bit becomes a byte
    }
    factors[view.buffer] = std::max(factors[view.buffer], factor);
  };
  for (const Instr& instr : program.code) {
    if (!instr.runs_on(image.kind)) continue;
    note(instr.out);
    std::ranges::for_each(instr.ins, note);
  }
  image.regions.resize(1 + host_bytes_.size());
  // The buffers of one memory that have the same factor share a section of the arena.
  std::map<std::pair<int64_t, Space>, std::vector<BufferId>> sections;
  for (const auto& [buffer, factor] : factors)
    sections[{factor, program.buffers[buffer].space}].push_back(buffer);
  for (const auto& [section, buffers] : sections) {
    const auto [factor, space] = section;
    const int64_t base = space == Space::Workspace ? 0 : image.arena_bytes;
    for (const BufferId buffer : buffers) {
      const Buffer& planned = program.buffers[buffer];
      ensure(!planned.addresses.empty() && planned.copies <= 2, "one or two planned copies",
             planned.loc);
      host_bytes_[buffer] = planned.bytes * factor;
      Region& region = image.regions[1 + buffer.index];
      region = {
          space == Space::Workspace,
          {base + planned.addresses.front() * factor, base + planned.addresses.back() * factor}};
      if (region.is_shared) continue;
      const int64_t end = std::ranges::max(region.offsets) + host_bytes_[buffer];
      image.arena_bytes = std::max(image.arena_bytes, round_up(end, kSectionAlignment));
    }
    if (space == Space::UB && factor == 1) image.state_bytes = image.arena_bytes;
  }
}

Operand Layout::on_host(Operand operand) const {
  if (operand.is_view() && holds_fp32(program.space_of(operand))) operand.dtype = DType::F32;
  return operand;
}

Place Layout::place(const Operand& operand, Loc loc) const {
  if (!operand.is_view())
    return {0, std::max(operand.reg.index, 0) * static_cast<int64_t>(sizeof(int64_t))};
  const int64_t size = byte_size(operand.dtype);
  const auto [low, high] = reach_of(operand);
  const int64_t lowest = -(operand.offset + low);
  const int64_t highest = host_bytes_[operand.buffer] / size - 1 - (operand.offset + high);
  ensure(operand.reg || (lowest <= 0 && highest >= 0), "a view inside its buffer", loc);
  return {1 + operand.buffer.index, operand.offset * size, operand.reg, size, lowest, highest, loc};
}

Operand Layout::temporary(int slot, DType dtype, const Shape& shape) {
  const BufferId buffer(program.buffers.size() + slot);
  host_bytes_[buffer] = std::max(host_bytes_[buffer], element_count(shape) * byte_size(dtype));
  return {dtype, {}, buffer, 0, shape, dense_strides(shape)};
}

void Layout::finish() {
  for (int slot = 0; slot < kTemporaries; ++slot) {
    const BufferId buffer(program.buffers.size() + slot);
    image_.regions[1 + buffer.index].offsets.fill(image_.arena_bytes);
    image_.arena_bytes += round_up(host_bytes_[buffer], kSectionAlignment);
  }
}

}  // namespace piton::execute
