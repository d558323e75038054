#include "execute/transfer_trace.h"

#include "execute/tile_work.h"
#include "ir/buffer/loops.h"

namespace piton::execute {

using namespace buffer;

// Inserts a `Ticket` before the footprint of a transfer through which blocks synchronise. It lists
// the current version of each signal that the transfer covers, so that the simulator can make the
// access wait for the same writes that it saw here. The transfer's lowest address becomes a signal.
void TransferTrace::add_ticket(bool changed_gm) {
  auto& signals = machine_.launch->signals;
  const int64_t lowest = box_.first.plus({box_.low}).gm;
  const auto first = signals.try_emplace(lowest, LaunchState::Signal{std::ssize(signals), 0}).first;
  std::vector<Word> ticket{changed_gm ? 1 : 0, 0};
  const int64_t reach = box_.high - box_.low;
  for (auto next = first; next != signals.end() && next->first - lowest <= reach; ++next) {
    ticket.insert(ticket.end(), {next->second.id, next->second.version});
    ++ticket[Ticket::kSignals];
  }
  if (changed_gm) ++first->second.version;
  machine_.trace.insert(machine_.trace.begin() + static_cast<ptrdiff_t>(header_), ticket.begin(),
                        ticket.end());
}

// The footprint of a copy through the workspace is known in advance, except for its address.
TileWork decode_workspace_trace(Layout& layout, const Instr& instr) {
  const Operand& view =
      layout.program.space_of(instr.out) == Space::Workspace ? instr.out : instr.ins[0];
  const int64_t size = byte_size(view.dtype);
  std::vector<LoopLevel> loops = joint_loops(view.shape, std::array{&view});
  const int64_t row = loops.back().strides[0] == 1 ? loops.back().extent : 1;
  if (loops.back().strides[0] == 1) loops.pop_back();
  std::vector<Word> words{element_count(view.shape) * size, row * size, std::ssize(loops), 1};
  for (const LoopLevel& loop : loops)
    words.insert(words.end(), {loop.extent, loop.strides[0] * size});
  return [words, place = layout.place(view, instr.loc)](Machine& machine) {
    if (!machine.launch->traces) return;
    machine.trace.insert(machine.trace.end(), words.begin(), words.end());
    machine.trace.push_back(machine.workspace_address(machine.at(place)));
  };
}

}  // namespace piton::execute
