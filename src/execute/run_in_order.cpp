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

// A block gets its runner when its first turn comes, so short blocks all reuse one.
struct Turn {
  int64_t block;
  RunnerPool::Runner runner;
};

[[noreturn]] void report_deadlock(const Job& job, const std::deque<Turn>& stuck, int64_t started) {
  std::map<std::pair<std::string_view, int>, std::set<int64_t>> blocks_at;
  for (const Turn& turn : stuck) {
    for (const Loc loc : turn.runner->waiting_at())
      blocks_at[{loc.file, loc.line}].insert(turn.block);
  }
  const Loc first{blocks_at.begin()->first.first, blocks_at.begin()->first.second};
  const std::string lines = join(blocks_at, "; ", [&](const auto& entry) {
    const auto& [place, blocks] = entry;
    return cat("program ", program_id(job.launch.grid, *blocks.begin()),
               blocks.size() == 1 ? " waits" : cat(" and ", blocks.size() - 1, " more wait"),
               " at ", line_of({place.first, place.second}, first));
  });
  const int64_t finished = started - std::ssize(stuck);
  fail(Fault::Deadlock, first, "deadlock: ",
       stuck.size() == 1 ? "the one running program spins"
                         : cat("all ", stuck.size(), " running programs spin"),
       " on memory that nothing will change: ", lines,
       finished == 0 ? "" : cat("; ", finished, finished == 1 ? " has" : " have", " finished"),
       started == job.blocks ? ""
                             : cat("; the chip holds ", job.resident, " at once, so the other ",
                                   job.blocks - started, " never start"));
}

}  // namespace

void run_in_order(const Job& job) {
  std::deque<Turn> turns;
  RunnerPool::Runner spare;
  buffer::TraceBatch batch;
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
    if (slices % kSlicesBetweenStops == 0)
      stop_point(status == BlockRunner::Status::Done ? Loc{} : turn.runner->waiting_at().front());
    stuck_in_a_row = status == BlockRunner::Status::Stuck ? stuck_in_a_row + 1 : 0;
    if (status == BlockRunner::Status::Done) {
      job.pool.give_back(std::exchange(spare, std::move(turn.runner)));
    } else {
      turns.push_back(std::move(turn));
    }
    if (stuck_in_a_row > 0 && stuck_in_a_row == turns.size()) report_deadlock(job, turns, started);
    if (slices % kSlicesPerBatch == 0 || batch.words.size() > kWordsPerBatch) publish();
  }
  publish();
  job.pool.give_back(std::move(spare));
}

}  // namespace piton::execute
