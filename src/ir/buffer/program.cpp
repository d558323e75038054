#include "ir/buffer/program.h"

#include <algorithm>

#include "support/text.h"

namespace piton::buffer {
namespace {

// Reads that can observe what another block is doing.
bool observes(const Instr& instr) {
  return (instr.op == Op::Atomic && instr.out) || (instr.op == Op::Load && instr.attrs.is_volatile);
}

// A kernel that observes other blocks from inside a loop may be waiting for them. Then each small
// write can be the signal, and each observing read the one that sees it.
void mark_polling(CoreCode& code) {
  code.polls.assign(code.instrs.size(), false);
  int last_observer = -1;
  bool any = false;
  for (int at = 0; at < std::ssize(code.instrs); ++at) {
    if (observes(*code.instrs[at])) last_observer = at;
    if (code.instrs[at]->op == Op::EndLoop && last_observer >= code.targets[at]) {
      code.polls[at] = any = true;
    }
  }
  for (size_t at = 0; any && at < code.instrs.size(); ++at) {
    const Instr& instr = *code.instrs[at];
    const bool signals = instr.is_transfer() && instr.op != Op::Load &&
                         element_count(Transfer(instr).tile().shape) == 1;
    if (signals || observes(instr)) code.polls[at] = true;
  }
}

}  // namespace

bool Operand::is_dense() const {
  const Shape dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

bool Transfer::is_irregular(size_t axis) const {
  for (size_t term = 0; term < terms(); ++term) {
    if (index(term).is_view() && index(term).strides[axis] != 0 && tile().shape[axis] > 1)
      return true;
  }
  return false;
}

std::optional<Pipe> reader_of(const Instr& instr, size_t index) {
  if (!instr.is_transfer() || index == Transfer::kValue || index == Transfer::kExpected)
    return instr.assigned.pipe;
  return Transfer(instr).terms() > 0 ? std::optional(Pipe::Scalar) : std::nullopt;
}

Operand Program::add_param(Param param, DType dtype) {
  params.push_back(std::move(param));
  return add_register(dtype);
}

Operand Program::add_register(DType dtype, std::optional<int64_t> constant) {
  return {dtype, registers.add({dtype, constant})};
}

Operand Program::add_buffer(Space space, DType dtype, const Shape& shape, Loc where) {
  const int64_t bytes = ceil_div(element_count(shape) * bits(dtype), 8);
  const BufferId buffer =
      buffers.add({space, bytes, cat(piton::name(dtype), '[', join(shape, "x"), ']'), where});
  return {dtype, {}, buffer, 0, shape, dense_strides(shape)};
}

std::optional<int64_t> Program::constant(const Operand& operand) const {
  return operand.is_register() ? registers[operand.reg].constant : std::nullopt;
}

int64_t Program::peak_bytes(Space space) const {
  int64_t peak = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.space != space) continue;
    for (const int64_t address : buffer.addresses) peak = std::max(peak, address + buffer.bytes);
  }
  return peak;
}

bool Program::touches_gm(const Instr& instr) const {
  return instr.is_transfer() || (instr.op == Op::Copy && workspace_view(instr) != nullptr);
}

const Operand* Program::workspace_view(const Instr& instr) const {
  if (instr.op != Op::Copy && instr.op != Op::Read) return nullptr;
  for (const Operand* operand : {&instr.out, instr.ins.data()}) {
    if (operand->is_view() && space_of(*operand) == Space::Workspace) return operand;
  }
  return nullptr;
}

CoreCode code_of(const Program& program, int core) {
  CoreCode code;
  std::vector<int> open;
  for (const Instr& instr : program.code) {
    if (!instr.runs_on(core) || instr.op == Op::Declare) continue;
    const auto at = static_cast<int>(code.instrs.size());
    code.instrs.push_back(&instr);
    code.targets.push_back(CoreCode::kNoTarget);
    if (instr.op == Op::Else || instr.op == Op::EndIf) code.targets[open.back()] = at + 1;
    if (instr.op == Op::EndLoop) code.targets[at] = open.back() + 1;
    if (instr.op == Op::Else || instr.op == Op::EndIf || instr.op == Op::EndLoop) open.pop_back();
    if (instr.op == Op::If || instr.op == Op::Else || instr.op == Op::Loop) open.push_back(at);
  }
  mark_polling(code);
  return code;
}

}  // namespace piton::buffer
