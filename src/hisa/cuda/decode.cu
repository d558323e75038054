// Few queries, or none that share keys. One launch does everything, with a cluster of up to 16
// thread blocks for each query. They split the scoring, and hand ranks over in the first one's
// shared memory.
#include <cooperative_groups.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "hisa/cuda/choose.cuh"
#include "hisa/cuda/launch.cuh"
#include "hisa/cuda/means.cuh"
#include "hisa/cuda/tokens.cuh"

namespace piton::hisa::cuda {
namespace {

constexpr int kMaxCluster = 16;
constexpr int kMaxSharedRanks = 20480;
constexpr int kTableEntriesEach = 8;

// The terms of 16-bit means need more registers than four warpgroups can have.
template <class F>
constexpr int kThreads = (F::kIsFp8 ? 4 : 2) * kWarpgroupThreads;

template <class F>
using BlockChooser = Best<kThreads<F> / 32, 4, 11>;
template <class F>
using TokenChooser = Best<kThreads<F> / 32, 8192 / kThreads<F>, 11>;
template <class F>
using Load = SlabLoad<F, 2>;

// The part of shared memory whose size is fixed. The kept blocks follow, and then the ranks.
template <class F>
struct ClusterMemory {
  char query[SharedQueries<F>::kBytesEach];
  union {
    typename BlockChooser<F>::Scratch for_blocks;
    typename TokenChooser<F>::Scratch for_tokens;
  };
  Mailbox block_mail;
  Mailbox token_mail;
  int32_t page_table[kTableEntriesEach * kThreads<F>];
};

struct ClusterPlan {
  explicit ClusterPlan(const Problem& problem)
      : kept(round_up(problem.listed_blocks, 4)),
        block_ranks(problem.keeps_all_blocks ? 0 : round_up(problem.max_blocks, 32)),
        ranks(block_ranks + problem.max_candidates),
        slabs_per_block(ceil_div(problem.keys.block_size, 128)),
        by_slabs_per_block(slabs_per_block) {}

  __host__ __device__ bool shares_ranks() const { return ranks <= kMaxSharedRanks; }

  int kept;
  int block_ranks;
  int ranks;
  int slabs_per_block;
  Divisor by_slabs_per_block;
};

// Ranks on their way from the warpgroups that score to the thread blocks that choose.
class Exchange {
 public:
  // `ranks` is this block's shared memory if `is_shared`, and else common to the cluster.
  PITON_DEVICE Exchange(Rank* ranks, bool is_shared, Mailbox& mailbox)
      : ranks_(ranks), by_mail_(is_shared && __clusterSizeInBlocks() > 1), mailbox_(mailbox) {}

  PITON_DEVICE const Rank* ranks() const { return ranks_; }

  // To the thread blocks first, first + step, ... below `end`.
  PITON_DEVICE void send(int place, Rank rank, int first, int step, int end) const {
    if (by_mail_) {
#pragma unroll 1
      for (int receiver = first; receiver < end; receiver += step) {
        mailbox_.send(receiver, ranks_ + place, rank);
      }
    } else if (first == 0) {
      ranks_[place] = rank;
    }
  }

  // The whole cluster calls it.
  PITON_DEVICE void finish(bool receives, int count) const {
    if (by_mail_) {
      if (receives) mailbox_.wait_for(count);
    } else {
      cooperative_groups::this_cluster().sync();
    }
  }

 private:
  Rank* ranks_;
  bool by_mail_;
  Mailbox& mailbox_;
};

template <class F>
__global__ void __launch_bounds__(kThreads<F>, 1)
    select_in_cluster(const __grid_constant__ Problem problem,
                      const __grid_constant__ ClusterPlan plan, Rank* workspace) {
  extern __shared__ __align__(SharedQueries<F>::kAlignment) char shared[];
  const Request& request = problem.request;
  const KeyLayout& keys = problem.keys;
  const int query = static_cast<int>(__clusterIdx().x);
  const int members = static_cast<int>(__clusterSizeInBlocks());
  const int member = static_cast<int>(__clusterRelativeBlockRank());
  // Neighbouring workers lie on different SMs, so a little work still spreads over all.
  const int worker = warp() / 4 * members + member;
  const int workers = kThreads<F> / kWarpgroupThreads * members;

  auto& memory = *reinterpret_cast<ClusterMemory<F>*>(shared);
  auto* kept = reinterpret_cast<int32_t*>(&memory + 1);
  Rank* ranks = plan.shares_ranks() ? reinterpret_cast<Rank*>(kept + plan.kept)
                                    : workspace + int64_t{query} * plan.ranks;
  const Exchange of_blocks(ranks, plan.shares_ranks(), memory.block_mail);
  const Exchange of_tokens(ranks + plan.block_ranks, plan.shares_ranks(), memory.token_mail);
  const SharedQueries<F> queries(memory.query, 1);
  if (threadIdx.x == 0) {
    memory.block_mail.open();
    memory.token_mail.open();
  }
  cluster_meet();
  follow_previous_kernel();

  // The query, the page table and the first means are all on their way before any is waited for.
  const int index = uniform(max(problem.sequence_of(query), 0));
  const int first_block = 1 + worker * kMeansPerTile;
  if (threadIdx.x % kWarpgroupThreads == 0 && !problem.keeps_all_blocks &&
      keys.first_rows == nullptr && first_block < keys.full_blocks) {
    prefetch_to_l2(keys.means_of(index) + first_block * keys.depth,
                   min(kMeansPerTile, keys.full_blocks - first_block) * keys.depth * sizeof(float));
  }
  const float started = queries.template start_load<kThreads<F>>(request, query, 1);
  Sequence sequence(keys, index);
  if (sequence.is_paged() && keys.table_width <= kTableEntriesEach * kThreads<F>) {
#pragma unroll 1
    for (int i = threadIdx.x; i < keys.table_width; i += kThreads<F>) {
      copy_word_async(memory.page_table + i, sequence.table + i);
    }
    sequence.table = memory.page_table;
  }
  const View view = problem.view_of(query).made_uniform();
  const int means = ranks_blocks(problem, view) ? view.last_block - 1 : 0;
  queries.template finish_load<kThreads<F>>(request, query, 1, started);
  __syncthreads();

  for (int first = worker * kMeansPerTile; first < means; first += workers * kMeansPerTile) {
    const MeanTile<F> tile(MeanLoad<F>(keys.means_of(index), keys.depth, first + 1, means));
    const Rank rank = tile.score(queries, 0, request.heads);
    // Two lanes hold each rank, and share the sending.
    const int own = first + MeanLoad<F>::own_mean();
    if (own < means) of_blocks.send(own, rank, lane() % 4 / 2, 2, members);
  }
  if (view.chooses_blocks) {
    of_blocks.finish(true, means);
    // Every thread block makes the same choice, which is quicker than passing it on.
    choose_blocks<BlockChooser<F>>(memory.for_blocks, of_blocks.ranks(), request.top_m,
                                   view.last_block, threadIdx.x == 0,
                                   [&](int place, int block) { kept[place] = block; });
    __syncthreads();
  }

  const int blocks = view.needs_scores ? min(view.last_block + 1, request.top_m) : 0;
  for (int slab = worker; slab < blocks * plan.slabs_per_block; slab += workers) {
    const int slot = slab / plan.by_slabs_per_block;
    const int offset = (slab - slot * plan.slabs_per_block) * Load<F>::kTokens;
    const int block = view.chooses_blocks ? kept[slot] : slot;
    Load<F> load;
    load.start(sequence, block * keys.block_size + offset, view.seen - 1);
    const Rank rank = Slab<F, 2>(load, keys).score_in_turn(queries, 0, request.heads);
    const int own = offset + Load<F>::own_token();
    if (own < keys.block_size) of_tokens.send(slot * keys.block_size + own, rank, 0, 1, 1);
  }
  of_tokens.finish(member == 0, blocks * keys.block_size);
  if (member == 0) {
    choose_tokens<TokenChooser<F>>(memory.for_tokens, problem, query, view, of_tokens.ranks(),
                                   kept);
  }
}

// The largest cluster of which `count` run at once. SMs come in groups that no cluster can span.
template <class F>
int cluster_size(int count) {
  static std::mutex mutex;
  static std::map<int, std::map<int, int>> capacities;  // by device and size
  const std::scoped_lock lock(mutex);
  auto& capacity = capacities[current_device()];
  if (capacity.empty()) {
    const auto kernel = select_in_cluster<F>;
    allow_shared_bytes(kernel, kMaxSharedBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    for (int size = 2; size <= kMaxCluster; ++size) {
      Launch launch(size, kThreads<F>, kMaxSharedBytes, nullptr);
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
  return plan.shares_ranks() ? 0 : int64_t{problem.request.count} * plan.ranks * sizeof(Rank);
}

void decode(const Problem& problem, void* workspace, cudaStream_t stream) {
  const ClusterPlan plan(problem);
  const int count = problem.request.count;
  with_format(problem.request, [&]<class F>(F) {
    const size_t shared_bytes = sizeof(ClusterMemory<F>) + plan.kept * sizeof(int32_t) +
                                (plan.shares_ranks() ? plan.ranks * sizeof(Rank) : 0);
    const int size = cluster_size<F>(count);
    Launch(count * size, kThreads<F>, shared_bytes, stream)
        .in_clusters_of(size)(select_in_cluster<F>, problem, plan, static_cast<Rank*>(workspace));
  });
}

}  // namespace piton::hisa::cuda
