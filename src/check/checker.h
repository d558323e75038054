// Watches one run of a launch, for what a chip would hide.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "check/core_races.h"
#include "check/describe.h"
#include "check/races.h"
#include "check/track_undefined.h"
#include "check/written_bytes.h"
#include "support/error.h"

namespace piton::check {

// What to look for in a run. Accesses outside the spans are always found.
struct Checks {
  // Races between programs, and the masked-off lanes that a chip touches. Each block must run one
  // program.
  bool between_programs = true;
  bool within_programs = true;  // races between cores and pipes
  Sites sites = {};             // of a kernel that `track_undefined` has prepared
  std::vector<std::shared_ptr<WrittenBytes>> uninitialised = {};
};

class Checker final : public execute::Watcher {
 public:
  Checker(const buffer::Program& program, Spans spans, Checks checks);

  void begin(execute::LaunchState& launch, int64_t blocks) override;
  std::unique_ptr<execute::TransferWatch> open(const execute::Machine& machine,
                                               const buffer::Instr& transfer) override;
  bool follows_flags() const override { return follows_flags_; }
  void follow(const execute::Machine& machine, const buffer::Instr& instr) override;
  void finish(int64_t block) override;
  void watch(const execute::Machine& machine, const buffer::Instr& instr, std::byte* out,
             std::span<const std::byte* const> ins) override;

  // The rest are for when the launch has ended. A race within a program is thrown at once.
  // A race goes first, since it can be why a value is undefined.
  void throw_finding() const;
  // The uninitialised storages to which this run has not written.
  std::vector<std::shared_ptr<WrittenBytes>> unmarked() const;

 private:
  class Watch;

  // A storage that the launch may touch.
  struct Tensor {
    execute::Storage storage;
    WrittenBytes* written = nullptr;
    std::atomic<bool> was_marked = false;
    std::optional<RaceFinder> races;
    std::optional<Signals> signals;  // if some program acquires through it
    bool may_race_within = false;
  };

  bool has_aliases() const;
  void plan(Tensor& tensor, int64_t blocks);
  Tensor* tensor_at(int64_t address);
  CoreRaceFinder& cores_of(int64_t block);
  void find_unwritten(const execute::Machine& machine, const buffer::Instr& instr, std::byte* out,
                      std::span<const std::byte* const> ins);
  void unmark(const buffer::Instr& instr, std::span<const std::byte* const> ins);
  void report_undefined(int64_t block, Loc loc, const std::function<std::string()>& describe);
  void throw_any_race(const Tensor& tensor) const;

  const buffer::Program& program_;
  Checks checks_;
  Describer describer_;
  bool follows_flags_ = false;

  std::map<int64_t, Tensor> tensors_;  // by address
  IdVector<ParamId, Tensor*> of_param_;
  int64_t barrier_counter_ = 0;  // its address
  std::optional<ProgramOrder> order_;
  std::vector<std::unique_ptr<CoreRaceFinder>> cores_;  // of each block, while it runs

  std::mutex mutex_;
  std::map<std::pair<int64_t, int64_t>, int64_t> unwritten_reads_;  // by block and source
  std::optional<std::pair<int64_t, Error>> undefined_;              // of the lowest block
};

}  // namespace piton::check
