// This schedule runs independent blocks on several threads, and meanwhile feeds their traces to the
// sink. Which thread does what varies from run to run, but the values and the traces do not.
//
// No thread has a fixed role. Each one locks the shared state, takes a task, and carries it out
// unlocked. It sleeps only if there is no task. In order of preference, the tasks are:
//   1. to resume a paused block, or to start the blocks that were claimed along with one;
//   2. to claim a chunk of new blocks and run them. The chunk grows or shrinks to take about
//      `kChunkTime`, so that tiny blocks do not contend for the lock;
//   3. to pass the finished traces to the sink, which only one thread may do at a time. The
//      calling thread prefers this task whenever enough traces have built up.
//
// Backpressure bounds the memory that traces take. A block that has traced a lot is paused until
// the sink has nearly caught up with it, and no new block starts while the sink holds many traces
// of blocks that it has not reached.
//
// The calling thread works alone at first, so a very short launch never wakes other threads.
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <utility>

#include "execute/schedules.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::execute {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using buffer::TraceBatch;
using Runner = RunnerPool::Runner;

constexpr auto kSoloTime = 25us;   // how long the calling thread works alone
constexpr auto kChunkTime = 40us;  // the time that a chunk of blocks should take
constexpr auto kIdleTime = 20ms;   // how often a sleeping thread checks for Ctrl-C

// The next four limits count trace words.
// A block is paused after it has traced this much, and until the sink has less of it left to read.
constexpr size_t kBlockBacklog = 1 << 13;
// No block starts while the sink holds this much for blocks that it has not started.
constexpr size_t kUnstartedBacklog = 1 << 18;
// No block runs while this much waits to be passed to the sink.
constexpr size_t kPendingBacklog = 1 << 17;
// When this much waits to be passed to the sink, the calling thread does that before anything else.
constexpr size_t kEagerConsumeWords = 1 << 12;

// This is a half-open range of block numbers.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// This is the private state of one thread. The alignment prevents false sharing.
struct alignas(128) Worker {
  bool is_caller = false;
  Runner runner;
  Range range;  // the blocks that it has claimed and not yet finished
  TraceBatch batch;
  int64_t chunk = 1;  // how many new blocks it claims at a time
};

class Scheduler {
 public:
  explicit Scheduler(const Job& job)
      : job_(job), sink_(job.launch.sink), workers_(std::max(job.launch.threads, 1)) {}

  void run() {
    workers_[0].is_caller = true;
    const bool can_share = workers_.size() > 1 && job_.blocks > 1;
    work(workers_[0], can_share ? Clock::now() + kSoloTime : Clock::time_point::max());
    if (!is_over()) {
#pragma omp parallel num_threads(workers_.size())
      work(workers_[omp_get_thread_num()], Clock::time_point::max());
    }
    stop_.rethrow();
    if (error_) report_first_fault();
    for (Worker& worker : workers_) job_.pool.give_back(std::move(worker.runner));
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Rethrows the error of the lowest block that fails, so that the report does not depend on the
  // threads. To find it, this runs the unfinished blocks before the one that failed.
  [[noreturn]] void report_first_fault() {
    try {
      std::rethrow_exception(error_);
    } catch (const Error&) {
      // All unfinished blocks are gathered in `ready_`. Those not yet started get a null runner.
      ready_.merge(throttled_);
      for (const Range range : unstarted_) {
        for (int64_t block = range.begin; block < range.end; ++block) ready_.try_emplace(block);
      }
      job_.state.traces = false;
      for (auto next = ready_.begin(); next != ready_.lower_bound(error_block_); ++next) {
        const Runner runner = next->second ? std::move(next->second) : start(next->first);
        while (runner->run_slice(workers_[0].batch) != BlockRunner::Status::Done) continue;
      }
      throw;
    }
  }

  Runner start(int64_t block) {
    Runner runner = job_.pool.take(job_.executable, job_.state);
    runner->start(block);
    return runner;
  }

  bool is_over() const {
    return error_ || (finished_ == job_.blocks && pending_.empty() && !is_consuming_);
  }

  // Takes and carries out tasks until the launch is over or the deadline has passed.
  void work(Worker& worker, Clock::time_point deadline) {
    const StopCheck member = stop_.join();
    Lock lock(mutex_);
    try {
      while (!is_over() && (deadline == Clock::time_point::max() || Clock::now() < deadline)) {
        const bool can_consume = !is_consuming_ && !pending_.empty();
        // The sink's state stays in one CPU core's cache if the same thread usually runs it.
        const bool consumes_first =
            can_consume && worker.is_caller && pending_words_ >= kEagerConsumeWords;
        if (!consumes_first && take_work(worker)) {
          run_claimed(worker, lock, deadline);
        } else if (can_consume) {
          consume(lock);
        } else {
          ++idle_;
          changed_.wait_for(lock, kIdleTime);
          --idle_;
          lock.unlock();
          stop_point();
          lock.lock();
          continue;
        }
        if (idle_ > 0) changed_.notify_all();
      }
    } catch (...) {
      if (!lock) lock.lock();
      if (!error_ || worker.range.begin < error_block_) error_ = std::current_exception();
      error_block_ = std::min<int64_t>(error_block_, worker.range.begin);
      changed_.notify_all();
    }
  }

  // Passes the pending traces to the sink, and releases the blocks that it has caught up with.
  void consume(Lock& lock) {
    is_consuming_ = true;
    std::vector<TraceBatch> batches = std::exchange(pending_, {});
    std::map<int64_t, Runner> throttled = std::exchange(throttled_, {});
    pending_words_ = 0;
    lock.unlock();
    sink_->consume(batches);
    std::map<int64_t, Runner> released;
    for (auto next = throttled.begin(); next != throttled.end();) {
      const auto entry = next++;
      if (sink_->backlog(entry->first) <= kBlockBacklog) released.insert(throttled.extract(entry));
    }
    const bool may_start = sink_->unstarted_backlog() < kUnstartedBacklog;
    lock.lock();
    ready_.merge(released);
    throttled_.merge(throttled);
    for (TraceBatch& batch : batches) spare_batches_.push_back(std::move(batch));
    may_start_ = may_start;
    is_consuming_ = false;
  }

  // Gives the worker blocks to run, and returns false if there are none. The sink cannot advance
  // without all the blocks that the chip holds at once, so that many may be paused, but no more.
  bool take_work(Worker& worker) {
    if (pending_words_ > kPendingBacklog) return false;
    if (!ready_.empty()) {
      auto entry = ready_.extract(ready_.begin());
      job_.pool.give_back(std::exchange(worker.runner, std::move(entry.mapped())));
      worker.range = {entry.key(), entry.key()};
      --paused_count_;
    } else if (!unstarted_.empty()) {
      worker.range = unstarted_.back();
      unstarted_.pop_back();
    } else if (may_start_ && paused_count_ < job_.resident && next_ < job_.blocks) {
      worker.range = {next_, std::min(next_ + worker.chunk, job_.blocks)};
      next_ = worker.range.end;
    } else {
      return false;
    }
    return true;
  }

  // Runs the worker's current block. Returns false if the block has to be paused before its end:
  // it has traced too much, the deadline has passed, or another block has failed.
  bool finish_block(Worker& worker, Clock::time_point deadline) {
    const size_t traced = worker.batch.words.size();
    while (worker.runner->run_slice(worker.batch) != BlockRunner::Status::Done) {
      if (worker.batch.words.size() - traced > kBlockBacklog || Clock::now() > deadline ||
          error_block_ != INT64_MAX)
        return false;
    }
    return true;
  }

  // Runs the worker's range of blocks with the lock released. An empty range means that the worker
  // is to resume the block `range.begin`, which its runner has partly run.
  void run_claimed(Worker& worker, Lock& lock, Clock::time_point deadline) {
    lock.unlock();
    const auto started = Clock::now();
    Range& range = worker.range;
    const int64_t first = range.begin;
    bool resumes = range.begin == range.end;
    if (resumes) ++range.end;
    for (; range.begin < range.end; ++range.begin) {
      if (!worker.runner) worker.runner = job_.pool.take(job_.executable, job_.state);
      if (!resumes) worker.runner->start(range.begin);
      resumes = false;
      if (!finish_block(worker, deadline)) break;
    }
    const bool was_quick = Clock::now() - started < kChunkTime;
    worker.chunk =
        std::clamp<int64_t>(was_quick ? 2 * worker.chunk : worker.chunk * 3 / 4, 1, job_.blocks);
    if (!was_quick)
      stop_point(range.begin == range.end ? Loc{} : worker.runner->waiting_at().front());

    lock.lock();
    finished_ += range.begin - first;
    publish(worker.batch);
    if (range.begin == range.end) return;
    // The block was paused. The rest of the range goes back for any thread to start.
    std::map<int64_t, Runner>& paused = sink_ != nullptr ? throttled_ : ready_;
    paused.emplace(range.begin, std::move(worker.runner));
    ++paused_count_;
    if (range.begin + 1 < range.end) unstarted_.push_back({range.begin + 1, range.end});
  }

  // Queues a worker's traces for the sink, and gives the worker an empty batch in return.
  void publish(TraceBatch& batch) {
    if (sink_ == nullptr) return;
    pending_words_ += batch.words.size() + batch.stretches.size();
    pending_.push_back(std::exchange(batch, {}));
    if (spare_batches_.empty()) return;
    batch = std::move(spare_batches_.back());
    spare_batches_.pop_back();
    batch.words.clear();
    batch.stretches.clear();
  }

  const Job& job_;
  buffer::TraceSink* sink_;
  std::vector<Worker> workers_;
  TeamStop stop_;
  std::atomic<int64_t> error_block_ = INT64_MAX;  // the lowest block that has failed

  std::mutex mutex_;  // guards all the members below
  std::condition_variable changed_;
  int idle_ = 0;                  // the number of sleeping threads
  int64_t next_ = 0;              // the first block that has never been claimed
  int64_t finished_ = 0;          // the number of finished blocks
  bool may_start_ = true;         // false while the sink is too far behind for new blocks
  std::vector<Range> unstarted_;  // blocks that were claimed, and given back without starting
  std::map<int64_t, Runner> throttled_;  // paused blocks that wait for the sink to catch up
  std::map<int64_t, Runner> ready_;      // paused blocks that may resume
  int64_t paused_count_ = 0;             // the number of paused blocks of both kinds
  std::vector<TraceBatch> pending_;      // traces that have not been passed to the sink yet
  std::vector<TraceBatch> spare_batches_;
  size_t pending_words_ = 0;
  bool is_consuming_ = false;
  std::exception_ptr error_;
};

}  // namespace

void run_in_parallel(const Job& job) { Scheduler(job).run(); }

}  // namespace piton::execute
