// Watches one launch of a kernel that `track_undefined` has prepared, for what a chip would hide.
#pragma once

#include <map>
#include <memory>

#include "base/error.h"
#include "check/races.h"
#include "check/track_undefined.h"
#include "check/written_bytes.h"

namespace piton::check {

class Checker final : public execute::Watcher {
 public:
  // An argument may reach `bytes` from `address`, however far its storage goes on.
  using Spans = std::map<int, std::pair<int64_t, int64_t>>;

  Checker(std::vector<Site> sources, std::vector<Site> sinks, Spans spans,
          std::vector<std::shared_ptr<WrittenBytes>> uninitialised);

  void begin(execute::LaunchState& launch, int64_t blocks) override;
  std::unique_ptr<execute::TransferWatch> open(const execute::Machine& machine,
                                               const program::Instr& transfer) override;
  void watch(const execute::Machine& machine, const program::Instr& instr, std::byte* out,
             std::span<const std::byte* const> ins) override;

  // Once the launch has ended. A race goes first, since it can be why a value is undefined.
  void throw_finding() const;

 private:
  class Watch;

  // A storage that the launch may touch.
  struct Tensor {
    execute::Storage storage;
    WrittenBytes* written = nullptr;
    std::optional<RaceFinder> races;
    bool is_signal = false;    // some program waits on it
    bool may_be_lock = false;  // it may do so by repeating an atomic
  };

  void plan(Tensor& tensor, const program::Program& program, int64_t blocks);
  Tensor* tensor_at(int64_t address);
  void find_unwritten(const execute::Machine& machine, const program::Instr& instr, std::byte* out,
                      std::span<const std::byte* const> ins);
  void report_undefined(int64_t block, Loc loc, const std::function<std::string()>& describe);
  std::string describe(const Site& source, int64_t number, int64_t block) const;
  std::string describe(const Site& sink, Loc from, int64_t address) const;
  std::string element(int origin, int64_t address, int64_t bytes) const;
  void throw_any_race(const Tensor& tensor) const;

  std::vector<Site> sources_;
  std::vector<Site> sinks_;
  Spans spans_;
  std::vector<std::shared_ptr<WrittenBytes>> uninitialised_;

  const program::Program* program_ = nullptr;
  execute::Grid grid_{};
  std::vector<int64_t> args_;
  std::map<int64_t, Tensor> tensors_;  // by address
  std::vector<Tensor*> of_param_;
  std::optional<ProgramOrder> order_;

  std::mutex mutex_;
  std::map<std::pair<int64_t, int64_t>, int64_t> unwritten_reads_;  // by block and source
  std::optional<std::pair<int64_t, Error>> undefined_;              // of the lowest block
};

}  // namespace piton::check
