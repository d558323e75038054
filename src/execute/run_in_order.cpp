#include <deque>
#include <map>
#include <set>
#include <utility>

#include "execute/schedules.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::execute {
namespace {

constexpr int64_t kSlicesBetweenStops = 8;
constexpr int64_t kSlicesPerBatch = 256;
constexpr size_t kWordsPerBatch = 1 << 17;

// This is a block that has been admitted and has not finished. It gets a runner only at its first
// time slice, so blocks that finish within one slice all reuse the same runner.
struct ActiveBlock {
  int64_t block;
  RunnerPool::Runner runner;
};

[[noreturn]] void report_deadlock(const Job& job, const std::deque<ActiveBlock>& stuck,
                                  int64_t started) {
  std::map<std::pair<std::string_view, int>, std::set<int64_t>> blocks_at;
  for (const ActiveBlock& active : stuck) {
    for (const Loc loc : active.runner->waiting_at())
      blocks_at[{loc.file, loc.line}].insert(active.block);
  }
  const Loc first{blocks_at.begin()->first.first, blocks_at.begin()->first.second};
  const std::string lines = join(blocks_at, "; ", [&](const auto& entry) {
    const auto& [place, blocks] = entry;
    const Grid& grid = job.launch.grid;
    const bool runs_several = job.blocks < grid[0] * grid[1] * grid[2];
    return cat(runs_several ? cat("block ", *blocks.begin())
                            : cat("program ", program_id(grid, *blocks.begin())),
               blocks.size() == 1 ? " waits" : cat(" and ", blocks.size() - 1, " more wait"),
               " at ", line_of({place.first, place.second}, first));
  });
  const int64_t finished = started - std::ssize(stuck);
  std::string message = "deadlock: ";
  if (stuck.size() == 1) {
    message += "the one running program spins";
  } else {
    message += cat("all ", stuck.size(), " running programs spin");
  }
  message += cat(" on memory that nothing will change: ", lines);
  if (finished > 0) message += cat("; ", finished, finished == 1 ? " has" : " have", " finished");
  if (started < job.blocks) {
    message += cat("; the chip holds ", job.resident, " at once, so the other ",
                   job.blocks - started, " never start");
  }
  fail(Fault::Deadlock, first, message);
}

}  // namespace

void run_in_order(const Job& job) {
  std::deque<ActiveBlock> queue;
  RunnerPool::Runner spare;
  buffer::TraceBatch batch;
  const auto publish = [&] {
    if (job.launch.sink != nullptr) job.launch.sink->consume({&batch, 1});
    batch.words.clear();
    batch.stretches.clear();
  };
  int64_t started = 0;
  size_t stuck_in_a_row = 0;
  for (int64_t slices = 1; started < job.blocks || !queue.empty(); ++slices) {
    while (started < job.blocks && std::ssize(queue) < job.resident)
      queue.push_back({started++, nullptr});
    ActiveBlock active = std::move(queue.front());
    queue.pop_front();
    if (!active.runner) {
      active.runner = spare ? std::move(spare) : job.pool.take(job.executable, job.state);
      active.runner->start(active.block);
    }
    const BlockRunner::Status status = active.runner->run_slice(batch);
    if (slices % kSlicesBetweenStops == 0)
      stop_point(status == BlockRunner::Status::Done ? Loc{} : active.runner->waiting_at().front());
    stuck_in_a_row = status == BlockRunner::Status::Stuck ? stuck_in_a_row + 1 : 0;
    if (status == BlockRunner::Status::Done) {
      job.pool.give_back(std::exchange(spare, std::move(active.runner)));
    } else {
      queue.push_back(std::move(active));
    }
    // If every running block has just had a slice that changed nothing, none ever will.
    if (stuck_in_a_row > 0 && stuck_in_a_row == queue.size()) report_deadlock(job, queue, started);
    if (slices % kSlicesPerBatch == 0 || batch.words.size() > kWordsPerBatch) publish();
  }
  publish();
  job.pool.give_back(std::move(spare));
}

}  // namespace piton::execute
