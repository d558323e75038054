// An observer that sees a launch's accesses as they happen, with their values. Several threads call
// it at once, unless the launch runs in one fixed order.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "ir/buffer/program.h"

namespace piton::execute {

class Machine;
struct LaunchState;

// Evenly spaced lanes of a transfer, all asked for and all inside one storage. Steps count bytes.
struct Line {
  int64_t address;
  int64_t step;
  int64_t count;
  const std::byte* values;  // that a store sends
  int64_t value_step;
};

// Lasts for one execution of a transfer.
class TransferWatch {
 public:
  TransferWatch() = default;
  TransferWatch(const TransferWatch&) = delete;
  TransferWatch& operator=(const TransferWatch&) = delete;
  virtual ~TransferWatch() = default;

  // Returns how many of the lanes, at least one, may move before it is asked about the rest.
  virtual int64_t before(const Line& line) = 0;
};

class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() = default;

  // It may narrow the memory that each argument can reach.
  virtual void begin(LaunchState& launch, int64_t blocks) = 0;
  // Null for a transfer that is of no interest.
  virtual std::unique_ptr<TransferWatch> open(const Machine& machine,
                                              const buffer::Instr& transfer) = 0;
  // Whether it has to see flags, barriers and copies through the workspace, which is slower.
  virtual bool follows_flags() const = 0;
  // Sees one of those: a wait once it has passed, and any other before it runs.
  virtual void follow(const Machine& machine, const buffer::Instr& instr) = 0;
  // All the cores of a block have finished.
  virtual void finish(int64_t block) = 0;
  // Runs a `watch` instruction on its dense operands.
  virtual void watch(const Machine& machine, const buffer::Instr& instr, std::byte* out,
                     std::span<const std::byte* const> ins) = 0;
};

}  // namespace piton::execute
