// This is the decode schedule, for few queries or for queries that share no keys. One launch does
// everything, with a cluster of up to 16 thread blocks (its members) for each query. The members
// divide the scoring among themselves, and send each other the ranks.
#include <cooperative_groups.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "hisa/cuda/choose.cuh"
#include "hisa/cuda/launch.cuh"
#include "hisa/cuda/means.cuh"
#include "hisa/cuda/query_load.cuh"
#include "hisa/cuda/tokens.cuh"

namespace piton::hisa::cuda {
namespace {

constexpr int kMaxCluster = 16;
constexpr int kWarpgroups = 4;
constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
constexpr int kWarps = kThreads / 32;
constexpr int kHeads =
    64;  // always the maximum, since padding costs little compared with the loads
constexpr int kMaxCopiedPages = 4096;

// Blocks are chosen by half of the warps. There are so few ranks that more warps would only repeat
// the same bookkeeping.
using BlockChooser = Best<kWarps / 2, 4, 10, kTeamBarrier>;
using TokenChooser = Best<kWarps, 16, 11>;

// This is the fixed-size part of shared memory. The list of kept blocks follows it, then the ranks.
struct ClusterMemory {
  char wide_query[kHeads * kDepth * 2];
  char fp8_query[kHeads * kDepth];
  float weights[kHeads];
  Stage::Memory stages[kWarpgroups];
  BlockChooser::Scratch for_blocks;
  TokenChooser::Scratch for_tokens;
  Mailbox block_mail;
  Mailbox token_mail;
  View view;
  int32_t page_table[kMaxCopiedPages];
};

// The plan holds the sizes, in elements, of the parts of shared memory that depend on the request.
struct ClusterPlan {
  explicit ClusterPlan(const Problem& problem)
      : kept(round_up(problem.listed_blocks, 4)),
        block_ranks(problem.keeps_all_blocks ? 0 : round_up(problem.max_blocks, 32)),
        ranks(block_ranks + problem.max_candidates),
        has_shared_ranks(bytes_with(ranks) <= kMaxSharedBytes),
        slabs_per_block(
            ceil_div(problem.keys.block_size,
                     with_format(problem.request, []<class F>(F) { return Slab<F>::kTokens; }))),
        by_slabs_per_block(slabs_per_block) {}

  size_t shared_bytes() const { return bytes_with(has_shared_ranks ? ranks : 0); }
  size_t bytes_with(size_t count) const { return sizeof(ClusterMemory) + 4 * (kept + count); }

  int kept;
  int block_ranks;
  int ranks;
  bool has_shared_ranks;  // if false, the ranks do not fit and go through the workspace instead
  int slabs_per_block;
  Divisor by_slabs_per_block;
};

// An exchange carries ranks from the warpgroups that score to the thread blocks that choose.
template <bool kShared>
struct Exchange {
  // Sends a rank to the members first, first + step, and so on, up to but excluding `end`.
  PITON_DEVICE void send(int place, Rank rank, int first, int step, int end) const {
    if (by_mail()) {
#pragma unroll 1
      for (int member = first; member < end; member += step) {
        mailbox.send(member, ranks + place, rank);
      }
    } else if (first == 0) {
      ranks[place] = rank;
    }
  }

  // Waits until all `count` ranks have arrived. The whole cluster must call it.
  PITON_DEVICE void finish(bool receives, int count) const {
    if (by_mail()) {
      if (!receives) return;
      if (threadIdx.x == 0) mailbox.expect(count * sizeof(Rank));
      mailbox.wait(0);
    } else if (kShared) {
      __syncthreads();
    } else {
      cooperative_groups::this_cluster().sync();
    }
  }

  // Returns whether ranks go through mailboxes. The hardware forbids that in a cluster of one.
  static PITON_DEVICE bool by_mail() { return kShared && cluster_members() > 1; }

  Rank* ranks;  // in this member's shared memory if `kShared`, and otherwise in global memory
  Mailbox& mailbox;
};

// A worker is one warpgroup's part in the selection for one query. Its public functions are the
// phases, in the order in which they are called.
template <class F, bool kShared>
class Worker {
  using Wide = typename F::Wide;
  using Means = MeanStrip<Wide>;

 public:
  PITON_DEVICE Worker(const Problem& problem, const ClusterPlan& plan, char* shared,
                      Rank* workspace)
      : problem_(problem),
        keys_(problem.keys),
        plan_(plan),
        memory_(*reinterpret_cast<ClusterMemory*>(shared)),
        kept_(reinterpret_cast<int32_t*>(&memory_ + 1)),
        query_(static_cast<int>(__clusterIdx().x)),
        warp_(warp()),
        // Consecutive workers are on different SMs, so even a small job is spread over all of them.
        worker_(warp_ / 4 * cluster_members() + cluster_member()),
        queries_(F::kIsFp8 ? memory_.fp8_query : memory_.wide_query, memory_.weights),
        wide_queries_(memory_.wide_query, memory_.weights),
        stage_(memory_.stages, warp_),
        of_blocks_{kShared ? reinterpret_cast<Rank*>(kept_ + plan.kept)
                           : workspace + int64_t{query_} * plan.ranks,
                   memory_.block_mail},
        of_tokens_{of_blocks_.ranks + plan.block_ranks, memory_.token_mail} {
    if (threadIdx.x == 0) {
      memory_.block_mail.open(1);
      memory_.token_mail.open(1);
    }
    if (is_block_chooser()) BlockChooser::prepare(memory_.for_blocks);
    TokenChooser::prepare(memory_.for_tokens);
  }

  // Loads the query, its view and the page table. To hide latency, the loads of the query and the
  // first means start before the sequence's length is known, from a guess.
  PITON_DEVICE void start() {
    const Request& request = problem_.request;
    const int guessed_sequence = query_ / problem_.by_queries_per_sequence;
    const bool starts_early =
        request.query_sequences == nullptr && first_mean() < warm_up(guessed_sequence);
    const typename Means::Fetch first_fetch(stage_, guessed_means_of(guessed_sequence), keys_.depth,
                                            first_mean(), keys_.full_blocks - 1);
    QueryLoad<F, kThreads> load(request, query_);
    __syncthreads();
    cluster_meet();
    wait_for_previous_kernel();

    load.start();
    if (starts_early) first_fetch.start(stage_);
    // Each of these small jobs goes to different warps, so that they run in parallel.
    if (warp_ == kWarps - 1) {
      const View view = problem_.view_of(query_);
      if (lane() == 0) memory_.view = view;
    } else if (warp_ >= kWarps - 3) {
      queries_.store_weight(threadIdx.x % kHeads,
                            queries_.fetch_weight(request, query_, threadIdx.x % kHeads));
    } else if (warp_ / 4 == 2 && copies_table()) {
      const Sequence sequence(keys_, max(problem_.sequence_of(query_), 0));
#pragma unroll 4
      for (int i = threadIdx.x % kWarpgroupThreads; i < keys_.table_width; i += kWarpgroupThreads) {
        copy_word_async(memory_.page_table + i, sequence.table + i);
      }
    }
    load.store(queries_, wide_queries_);
    __syncthreads();

    view_ = memory_.view;
    if (starts_early && first_mean() >= means()) stage_.wait();
    if (!starts_early && first_mean() < means()) fetch_means(first_mean());
  }

  PITON_DEVICE void score_blocks() {
    const int count = means();
    for (int first = first_mean(); first < count; first += mean_step()) {
      stage_.wait();
      Means strip(stage_, keys_.depth);
      if (first + mean_step() < count) {
        stage_.release();
        fetch_means(first + mean_step());
      }
      const Rank rank = strip.score(wide_queries_, problem_.request.heads);
      const int own = first + Means::own_mean();
      if (own < count) of_blocks_.send(own, rank, lane() % 4, 4, cluster_members());
    }
  }

  // Chooses the blocks. Every member makes the same choice, which is faster than communicating it.
  PITON_DEVICE void keep_blocks() {
    if (view_.chooses_blocks) {
      if (warp_ == kWarps - 1 && cluster_member() == 0) prefetch_forced_blocks();
      of_blocks_.finish(is_block_chooser(), means());
      if (is_block_chooser()) {
        choose_blocks<BlockChooser>(memory_.for_blocks, of_blocks_.ranks, problem_.request.top_m,
                                    view_.last_block,
                                    [&](int place, int block) { kept_[place] = block; });
      }
    }
    wait_for_copies();
    __syncthreads();
  }

  PITON_DEVICE void score_tokens() {
    Sequence tokens(keys_, view_.sequence);
    if (copies_table()) tokens.table = memory_.page_table;
    const int slabs = scored_blocks() * plan_.slabs_per_block;
    // These two variables describe the slab that is being fetched.
    int candidate = 0;
    float scale = 0;
    const auto fetch = [&](int slab) {
      const int slot = slab / plan_.by_slabs_per_block;
      const int offset = (slab - slot * plan_.slabs_per_block) * Slab<F>::kTokens;
      const int start = (view_.chooses_blocks ? kept_[slot] : slot) * keys_.block_size;
      const int end = min(start + keys_.block_size, view_.seen);
      scale = tokens.is_paged()
                  ? Slab<F>::template fetch<true>(stage_, tokens, start + offset, end)
                  : Slab<F>::template fetch<false>(stage_, tokens, start + offset, end);
      const int own = offset + Slab<F>::own_token();
      candidate =
          Slab<F>::owns_token() && own < keys_.block_size ? slot * keys_.block_size + own : -1;
    };
    if (worker_ < slabs) fetch(worker_);
    for (int index = worker_; index < slabs; index += workers()) {
      const int place = candidate;
      const Slab<F> slab(stage_, keys_, scale);
      if (index + workers() < slabs) {
        stage_.release();
        fetch(index + workers());
      }
      const Rank rank = slab.score_once(queries_, problem_.request.heads);
      if (place >= 0) of_tokens_.send(place, rank, 0, 1, 1);
    }
  }

  PITON_DEVICE void write_row() {
    const bool writes = cluster_member() == 0;
    of_tokens_.finish(writes, scored_blocks() * keys_.block_size);
    if (!writes) return;
    choose_tokens<TokenChooser>(memory_.for_tokens, problem_, query_, view_, of_tokens_.ranks,
                                kept_);
  }

 private:
  PITON_DEVICE bool is_block_chooser() const { return warp_ < BlockChooser::kThreads / 32; }
  PITON_DEVICE int scored_blocks() const {
    return view_.needs_scores ? min(view_.last_block + 1, problem_.request.top_m) : 0;
  }
  PITON_DEVICE int workers() const { return kWarpgroups * cluster_members(); }
  PITON_DEVICE int first_mean() const { return worker_ * Means::kMeans; }
  PITON_DEVICE int mean_step() const { return workers() * Means::kMeans; }
  PITON_DEVICE bool copies_table() const {
    return keys_.page_table != nullptr && keys_.table_width <= kMaxCopiedPages;
  }

  // Returns how many means must be scored. They are numbered from block 1, as block 0 needs none.
  PITON_DEVICE int means() const {
    return problem_.scores_blocks(view_) ? view_.last_block - 1 : 0;
  }
  PITON_DEVICE const float* guessed_means_of(int sequence) const {
    return keys_.evenly_laid_means_of(sequence) + keys_.depth;
  }

  PITON_DEVICE void fetch_means(int first) const {
    const float* source = keys_.means_of(view_.sequence) + keys_.depth;
    typename Means::Fetch(stage_, source, keys_.depth, first, means()).start(stage_);
  }

  // Prefetches the query's data into L2 while the previous kernel may still be running. Returns a
  // guess at `means()`, or 0 if it is not safe to read means early.
  PITON_DEVICE int warm_up(int sequence) const {
    const Request& request = problem_.request;
    const int length = keys_.lengths == nullptr
                           ? keys_.max_length
                           : min(uniform(peek(keys_.lengths + sequence)), keys_.max_length);
    const int last_block = max(length - 1, 0) / keys_.by_block;
    const int guess =
        last_block >= request.top_m && keys_.first_rows == nullptr ? last_block - 1 : 0;
    if (warp_ % 4 == 0 && is_elected()) {
      constexpr int kStripsAhead = 4;
#pragma unroll 1
      for (int first = first_mean(); first < min(guess, first_mean() + kStripsAhead * mean_step());
           first += mean_step()) {
        prefetch_to_l2(guessed_means_of(sequence) + int64_t{first} * keys_.depth,
                       min(Means::kMeans, guess - first) * keys_.depth * sizeof(float));
      }
    }
    const auto prefetch = [&](const void* rows, int index, int row_bytes) {
      if (const int byte = 128 * (threadIdx.x % kWarpgroupThreads); byte < row_bytes) {
        prefetch_to_l2(static_cast<const char*>(rows) + int64_t{index} * row_bytes + byte);
      }
    };
    if (worker_ == 0) {
      prefetch(request.queries, query_, request.heads * keys_.depth * F::kElementBytes);
      prefetch(request.weights, query_,
               request.heads * (request.weight_dtype == Dtype::kFp32 ? 4 : 2));
      if (copies_table()) prefetch(keys_.page_table, sequence, keys_.table_width * sizeof(int32_t));
    }
    return guess;
  }

  // Prefetches the first and the last block, which are always kept. That keeps HBM busy while the
  // other blocks are being chosen.
  PITON_DEVICE void prefetch_forced_blocks() const {
    if (keys_.page_table == nullptr || lane() >= 4) return;
    // Four lanes prefetch the first two pages of each of the two blocks.
    const int offset = lane() / 2 * keys_.page_size;
    const int token = lane() % 2 * view_.last_block * keys_.block_size + offset;
    if (offset >= keys_.block_size || token >= view_.seen) return;
    const Sequence tokens(keys_, view_.sequence);
    const Sequence::Place place = tokens.find<true>(token);
    const int run = min(keys_.page_size - static_cast<int>(place.slot), keys_.block_size);
    prefetch_to_l2(tokens.key(place), run * keys_.row_bytes);
  }

  const Problem& problem_;
  const KeyLayout& keys_;
  const ClusterPlan& plan_;
  ClusterMemory& memory_;
  int32_t* kept_;
  int query_;
  int warp_;
  int worker_;
  SharedQueries<F> queries_;
  SharedQueries<Wide> wide_queries_;
  Stage stage_;
  Exchange<kShared> of_blocks_;
  Exchange<kShared> of_tokens_;
  View view_;
};

template <class F, bool kShared>
__global__ void __launch_bounds__(kThreads, 1)
    select_in_cluster(const __grid_constant__ Problem problem,
                      const __grid_constant__ ClusterPlan plan, Rank* workspace) {
  extern __shared__ __align__(SharedQueries<F>::kAlignment) char shared[];
  let_next_kernel_start();
  Worker<F, kShared> worker(problem, plan, shared, workspace);
  worker.start();
  worker.score_blocks();
  worker.keep_blocks();
  worker.score_tokens();
  worker.write_row();
}

using Kernel = void (*)(Problem, ClusterPlan, Rank*);

// Returns the largest cluster size at which `count` clusters can run at once. The driver has to be
// asked, since SMs come in groups (GPCs) that a cluster cannot span.
int cluster_size(Kernel kernel, int count) {
  static std::mutex mutex;
  static std::map<std::pair<int, Kernel>, std::map<int, int>> capacities;  // by size
  const std::scoped_lock lock(mutex);
  auto& capacity = capacities[{current_device(), kernel}];
  if (capacity.empty()) {
    allow_shared_bytes(kernel, kMaxSharedBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    for (int size = 2; size <= kMaxCluster; ++size) {
      Launch launch(size, kThreads, kMaxSharedBytes, nullptr);
      const auto* config = launch.in_clusters_of(size).config();
      if (cudaOccupancyMaxActiveClusters(&capacity[size], kernel, config) != cudaSuccess) {
        cudaGetLastError();
      }
    }
  }
  int size = kMaxCluster;
  while (size > 1 && capacity[size] < count) --size;
  return size;
}

}  // namespace

int64_t decode_workspace_bytes(const Problem& problem) {
  const ClusterPlan plan(problem);
  return plan.has_shared_ranks ? 0 : int64_t{problem.request.count} * plan.ranks * sizeof(Rank);
}

void decode(const Problem& problem, void* workspace, cudaStream_t stream) {
  const ClusterPlan plan(problem);
  const Kernel kernel = with_format(problem.request, [&]<class F>(F) -> Kernel {
    using Padded = Format<F::kDtype, kHeads>;
    return plan.has_shared_ranks ? select_in_cluster<Padded, true>
                                 : select_in_cluster<Padded, false>;
  });
  const int members = cluster_size(kernel, problem.request.count);
  Launch(problem.request.count * members, kThreads, plan.shared_bytes(), stream)
      .in_clusters_of(members)(kernel, problem, plan, static_cast<Rank*>(workspace));
}

}  // namespace piton::hisa::cuda
