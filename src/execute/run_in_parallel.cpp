// The launch proceeds in short rounds. In each, one thread first hands the last round's traces to
// the sink, and all then run blocks until the round's time is up. How the rounds fall depends on
// the host, but neither values nor traces do.
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <utility>

#include "execute/schedules.h"

namespace piton::execute {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using program::TraceBatch;

constexpr auto kSoloRound = 25us;  // a launch this short is not worth waking threads for
constexpr auto kTracedRound = 500us;
constexpr auto kPlainRound = 10ms;
constexpr auto kChunkTime = 15us;
constexpr size_t kBlockBacklog = 1 << 13;
constexpr size_t kUnstartedBacklog = 1 << 19;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

struct alignas(128) Worker {
  RunnerPool::Runner runner;
  TraceBatch batch;
  int64_t chunk = 1;
};

class Rounds {
 public:
  explicit Rounds(const Job& job)
      : job_(job), sink_(job.launch.sink), workers_(std::max(job.launch.threads, 1)) {}

  void run() {
    deadline_ = Clock::now() + kSoloRound;
    work(workers_[0]);
    std::vector<TraceBatch> published(sink_ != nullptr ? workers_.size() : 0);
    while (true) {
      if (error_) std::rethrow_exception(error_);
      for (size_t i = 0; i < published.size(); ++i) std::swap(published[i], workers_[i].batch);
      if (suspended_.empty() && returned_.empty() && next_ >= job_.blocks) break;
      if (job_.launch.check_interrupt) job_.launch.check_interrupt();
      plan_round();
#pragma omp parallel num_threads(workers_.size())
      {
        if (omp_get_thread_num() == 0) guarded(-1, [&] { publish(published); });
        work(workers_[omp_get_thread_num()]);
      }
      for (RunnerPool::Runner& left : ready_) {
        if (left) suspended_.push_back(std::move(left));
      }
    }
    publish(published);
    for (Worker& worker : workers_) job_.pool.give_back(std::move(worker.runner));
  }

 private:
  void publish(std::vector<TraceBatch>& batches) {
    if (sink_ != nullptr) sink_->consume(batches);
    for (TraceBatch& batch : batches) {
      batch.words.clear();
      batch.stretches.clear();
    }
  }

  // The sink needs all of the blocks that the chip holds at once, and none that is far ahead.
  void plan_round() {
    ready_.clear();
    next_ready_ = 0;
    open_blocks_ = std::ssize(suspended_);
    for (RunnerPool::Runner& runner : std::exchange(suspended_, {})) {
      const bool is_ahead = sink_ != nullptr && sink_->backlog(runner->block()) > kBlockBacklog;
      (is_ahead ? suspended_ : ready_).push_back(std::move(runner));
    }
    std::ranges::sort(ready_, {}, [](const auto& runner) { return runner->block(); });
    may_start_ = sink_ == nullptr || sink_->unstarted_backlog() < kUnstartedBacklog;
    deadline_ = Clock::now() + (sink_ != nullptr ? Clock::duration(kTracedRound) : kPlainRound);
  }

  // Of several faults, the one in the lowest block is reported.
  template <class Work>
  void guarded(const int64_t& block, const Work& work) {
    try {
      work();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!error_ || block < error_block_)
        std::tie(error_, error_block_) = std::pair(std::current_exception(), block);
      has_failed_ = true;
    }
  }

  // Returns false if it had to put the block aside.
  bool finish(RunnerPool::Runner& runner, TraceBatch& batch) {
    const size_t traced = batch.words.size();
    while (runner->run_slice(batch) != BlockRunner::Status::Done) {
      if (batch.words.size() - traced < kBlockBacklog && Clock::now() < deadline_) continue;
      const std::scoped_lock lock(mutex_);
      suspended_.push_back(std::move(runner));
      return false;
    }
    return true;
  }

  Range claim(int64_t count) {
    const std::scoped_lock lock(mutex_);
    if (!returned_.empty()) {
      const Range range = returned_.back();
      returned_.pop_back();
      return range;
    }
    if (!may_start_ || open_blocks_ >= job_.resident) return {};
    const int64_t begin = next_;
    next_ = std::min(begin + count, job_.blocks);
    return {begin, next_};
  }

  void run_chunk(Worker& worker, Range range, int64_t& block) {
    for (block = range.begin; block < range.end; ++block) {
      if (!worker.runner) worker.runner = job_.pool.take(job_.executable, job_.state);
      worker.runner->start(block);
      if (finish(worker.runner, worker.batch)) continue;
      const std::scoped_lock lock(mutex_);
      ++open_blocks_;
      if (block + 1 < range.end) returned_.push_back({block + 1, range.end});
      return;
    }
  }

  void work(Worker& worker) {
    int64_t block = 0;
    guarded(block, [&] {
      // Each thread does something in each round, however late it comes.
      for (auto now = Clock::now(); !has_failed_;) {
        if (const size_t index = next_ready_++; index < ready_.size()) {
          RunnerPool::Runner runner = std::move(ready_[index]);
          block = runner->block();
          if (finish(runner, worker.batch)) {
            --open_blocks_;
            job_.pool.give_back(std::exchange(worker.runner, std::move(runner)));
          }
        } else if (const Range range = claim(worker.chunk); range.begin < range.end) {
          run_chunk(worker, range, block);
        } else {
          return;
        }
        const auto before = std::exchange(now, Clock::now());
        worker.chunk = now - before < kChunkTime ? 2 * worker.chunk
                                                 : std::max<int64_t>(worker.chunk * 3 / 4, 1);
        worker.chunk = std::min(worker.chunk, job_.blocks);
        if (now >= deadline_) return;
      }
    });
  }

  const Job& job_;
  program::TraceSink* sink_;
  std::vector<Worker> workers_;
  Clock::time_point deadline_;
  bool may_start_ = true;
  std::vector<RunnerPool::Runner> ready_;  // the suspended blocks that this round goes on with
  std::atomic<size_t> next_ready_ = 0;
  std::atomic<int64_t> open_blocks_ = 0;
  std::atomic<bool> has_failed_ = false;

  std::mutex mutex_;  // guards the rest
  int64_t next_ = 0;
  std::vector<Range> returned_;  // claimed, but put back unstarted
  std::vector<RunnerPool::Runner> suspended_;
  std::exception_ptr error_;
  int64_t error_block_ = 0;
};

}  // namespace

void run_in_parallel(const Job& job) { Rounds(job).run(); }

}  // namespace piton::execute
