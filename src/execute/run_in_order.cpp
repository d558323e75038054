#include <deque>
#include <utility>

#include "base/error.h"
#include "execute/schedules.h"

namespace piton::execute {
namespace {

constexpr int64_t kSlicesPerRound = 256;

[[noreturn]] void report_deadlock(const Job& job, const BlockRunner& runner, size_t spinning,
                                  int64_t started) {
  const std::string hint = started == job.blocks
                               ? ""
                               : cat("; the chip holds ", job.resident, " at once, so the other ",
                                     job.blocks - started, " never start");
  fail(Fault::Deadlock, runner.loc(), "deadlock: ",
       spinning == 1 ? "the one running program spins"
                     : cat("all ", spinning, " running programs spin"),
       " on memory that nothing will change", hint);
}

}  // namespace

void run_in_order(const Job& job) {
  // A block gets its runner when its first turn comes, so short blocks all reuse one.
  struct Turn {
    int64_t block;
    RunnerPool::Runner runner;
  };
  std::deque<Turn> turns;
  RunnerPool::Runner spare;
  program::TraceBatch batch;
  const auto publish = [&] {
    if (job.launch.sink != nullptr) job.launch.sink->consume({&batch, 1});
    batch.words.clear();
    batch.stretches.clear();
  };
  int64_t started = 0;
  size_t stuck_in_a_row = 0;
  for (int64_t slices = 1; started < job.blocks || !turns.empty(); ++slices) {
    while (started < job.blocks && std::ssize(turns) < job.resident)
      turns.push_back({started++, nullptr});
    Turn turn = std::move(turns.front());
    turns.pop_front();
    if (!turn.runner) {
      turn.runner = spare ? std::move(spare) : job.pool.take(job.executable, job.state);
      turn.runner->start(turn.block);
    }
    const BlockRunner::Status status = turn.runner->run_slice(batch);
    stuck_in_a_row = status == BlockRunner::Status::Stuck ? stuck_in_a_row + 1 : 0;
    if (stuck_in_a_row > turns.size()) report_deadlock(job, *turn.runner, stuck_in_a_row, started);
    if (status == BlockRunner::Status::Done) {
      job.pool.give_back(std::exchange(spare, std::move(turn.runner)));
    } else {
      turns.push_back(std::move(turn));
    }
    if (slices % kSlicesPerRound != 0) continue;
    publish();
    if (job.launch.check_interrupt) job.launch.check_interrupt();
  }
  publish();
  job.pool.give_back(std::move(spare));
}

}  // namespace piton::execute
