// Threads take whatever there is to do: handing finished traces to the sink, going on with a block
// that was put aside, or starting new blocks. None waits for another while it has any of these. Who
// does what depends on the host, but neither values nor traces do.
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

constexpr auto kSoloTime = 25us;  // a launch this short is not worth waking threads for
constexpr auto kChunkTime = 40us;
constexpr auto kIdleTime = 20ms;
// In trace words. Blocks that are further ahead of the sink than this have to wait.
constexpr size_t kBlockBacklog = 1 << 13;
constexpr size_t kUnstartedBacklog = 1 << 18;
constexpr size_t kPendingBacklog = 1 << 17;
constexpr size_t kWorthConsuming = 1 << 12;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

struct alignas(128) Worker {
  bool is_caller = false;
  Runner runner;
  Range range;  // claimed and not yet finished
  TraceBatch batch;
  int64_t chunk = 1;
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

  // Blocks before the one that failed may fail too, and the same one must be reported every time.
  [[noreturn]] void report_first_fault() {
    try {
      std::rethrow_exception(error_);
    } catch (const Error&) {
      ready_.merge(held_);
      for (const Range range : returned_) {
        for (int64_t block = range.begin; block < range.end; ++block) ready_[block];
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

  void work(Worker& worker, Clock::time_point deadline) {
    const StopCheck member = stop_.join();
    Lock lock(mutex_);
    try {
      while (!is_over() && (deadline == Clock::time_point::max() || Clock::now() < deadline)) {
        const bool can_consume = !is_consuming_ && !pending_.empty();
        // The sink's state stays in one core's cache if the same thread keeps it.
        const bool consumes_first =
            can_consume && worker.is_caller && pending_words_ >= kWorthConsuming;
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

  void consume(Lock& lock) {
    is_consuming_ = true;
    std::vector<TraceBatch> batches = std::exchange(pending_, {});
    std::map<int64_t, Runner> held = std::exchange(held_, {});
    pending_words_ = 0;
    lock.unlock();
    sink_->consume(batches);
    std::map<int64_t, Runner> wanted;
    for (auto next = held.begin(); next != held.end();) {
      const auto entry = next++;
      if (sink_->backlog(entry->first) <= kBlockBacklog) wanted.insert(held.extract(entry));
    }
    const bool may_start = sink_->unstarted_backlog() < kUnstartedBacklog;
    lock.lock();
    ready_.merge(wanted);
    held_.merge(held);
    for (TraceBatch& batch : batches) spare_batches_.push_back(std::move(batch));
    may_start_ = may_start;
    is_consuming_ = false;
  }

  // The sink needs all the blocks that the chip holds at once, and none that is far ahead.
  bool take_work(Worker& worker) {
    if (pending_words_ > kPendingBacklog) return false;
    if (!ready_.empty()) {
      auto entry = ready_.extract(ready_.begin());
      job_.pool.give_back(std::exchange(worker.runner, std::move(entry.mapped())));
      worker.range = {entry.key(), entry.key()};
      --set_aside_;
    } else if (!returned_.empty()) {
      worker.range = returned_.back();
      returned_.pop_back();
    } else if (may_start_ && set_aside_ < job_.resident && next_ < job_.blocks) {
      worker.range = {next_, std::min(next_ + worker.chunk, job_.blocks)};
      next_ = worker.range.end;
    } else {
      return false;
    }
    return true;
  }

  // Returns false if the block has to be put aside.
  bool finish_block(Worker& worker, Clock::time_point deadline) {
    const size_t traced = worker.batch.words.size();
    while (worker.runner->run_slice(worker.batch) != BlockRunner::Status::Done) {
      if (worker.batch.words.size() - traced > kBlockBacklog || Clock::now() > deadline ||
          error_block_ != INT64_MAX)
        return false;
    }
    return true;
  }

  // An empty range stands for the block that the worker's runner is in the middle of.
  void run_claimed(Worker& worker, Lock& lock, Clock::time_point deadline) {
    lock.unlock();
    const auto started = Clock::now();
    Range& range = worker.range;
    const int64_t first = range.begin;
    bool resumes = range.begin == range.end;
    range.end += resumes ? 1 : 0;
    for (; range.begin < range.end; ++range.begin) {
      if (!worker.runner) worker.runner = job_.pool.take(job_.executable, job_.state);
      if (!std::exchange(resumes, false)) worker.runner->start(range.begin);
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
    (sink_ != nullptr ? held_ : ready_).emplace(range.begin, std::move(worker.runner));
    ++set_aside_;
    if (range.begin + 1 < range.end) returned_.push_back({range.begin + 1, range.end});
  }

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
  std::atomic<int64_t> error_block_ = INT64_MAX;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  int idle_ = 0;
  int64_t next_ = 0;
  int64_t finished_ = 0;
  bool may_start_ = true;
  std::vector<Range> returned_;      // claimed, but put back unstarted
  std::map<int64_t, Runner> held_;   // put aside until the sink has caught up
  std::map<int64_t, Runner> ready_;  // put aside, and free to go on
  int64_t set_aside_ = 0;
  std::vector<TraceBatch> pending_;
  std::vector<TraceBatch> spare_batches_;
  size_t pending_words_ = 0;
  bool is_consuming_ = false;
  std::exception_ptr error_;
};

}  // namespace

void run_in_parallel(const Job& job) { Scheduler(job).run(); }

}  // namespace piton::execute
