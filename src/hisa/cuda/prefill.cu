// This is the prefill schedule, for many queries that share keys. A thread block holds a group of
// queries in shared memory and chooses their blocks. It then loads each block that any of them kept
// just once, and scores it for all of those. A second kernel picks the tokens from the scores.
#include <algorithm>

#include "hisa/cuda/choose.cuh"
#include "hisa/cuda/launch.cuh"
#include "hisa/cuda/means.cuh"
#include "hisa/cuda/query_load.cuh"
#include "hisa/cuda/tokens.cuh"

namespace piton::hisa::cuda {
namespace {

// There are three warpgroups, so that while one sums over heads the others use the tensor cores.
constexpr int kWarpgroups = 3;
constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
constexpr int kWarps = kThreads / 32;
constexpr int kMaxGroup = 32;  // lane i of each warp stands for query i
constexpr int64_t kWorkspaceBytes = int64_t{512} << 20;

constexpr int kChooserThreads = 256;
using BlockChooser = Best<1, 16, 8>;
using TokenChooser = Best<kChooserThreads / 32, 32, 11>;

// A batch is the queries that one pair of launches handles, with their rows of the workspace.
struct Batch {
  int first;
  int count;
  int row_ranks;  // the length of a row, which holds the blocks' ranks and later the candidates'
  Rank* ranks;
  int32_t* kept;
};

struct GroupPlan {
  int size;     // the number of queries in a group
  int at_once;  // the number of groups that run at the same time
  int words;    // the number of words in a query's bitmap of kept blocks
};

// Shared memory holds the queries, their weights, the stages and the bitmaps, in that order.
template <class F>
int shared_bytes(GroupPlan plan) {
  return static_cast<int>(kWarpgroups * sizeof(Stage::Memory) +
                          plan.size *
                              (SharedQueries<F>::kBytesEach + plan.words * sizeof(uint32_t)));
}

// A `BlockWalk` iterates over one warpgroup's share of the blocks that any query of the group
// keeps, which is every third one. Lane i reads the bitmap of query i.
class BlockWalk {
 public:
  // `column` is null in a lane that has no query.
  PITON_DEVICE BlockWalk(const uint32_t* column, int stride, int words, int warpgroup)
      : column_(column), stride_(stride), words_(words), passed_(kWarpgroups - warpgroup) {}

  // Moves to the next block. Returns false if there is none.
  PITON_DEVICE bool advance() {
    while (own_ == 0) {
      if (++word_ == words_) return false;
      earlier_ += __popc(bits_);
      bits_ = column_ == nullptr ? 0 : column_[word_ * stride_];
      const uint32_t any = __reduce_or_sync(kAllLanes, bits_);
      const uint32_t place = passed_ + __popc(any & ((1U << lane()) - 1));
      own_ = any & __ballot_sync(kAllLanes, place % kWarpgroups == 0);
      passed_ += __popc(any);
    }
    bit_ = own_ & -own_;
    own_ ^= bit_;
    return true;
  }

  PITON_DEVICE int block() const { return 32 * word_ + 31 - __clz(static_cast<int>(bit_)); }
  PITON_DEVICE uint32_t queries() const { return __ballot_sync(kAllLanes, (bits_ & bit_) != 0); }
  // Returns the index of the block among those that this lane's query keeps.
  PITON_DEVICE uint32_t slot() const { return earlier_ + __popc(bits_ & (bit_ - 1)); }

 private:
  const uint32_t* column_;
  int stride_;
  int words_;
  uint32_t passed_;
  int word_ = -1;
  uint32_t bits_ = 0;
  uint32_t earlier_ = 0;
  uint32_t own_ = 0;
  uint32_t bit_ = 0;
};

// A run is the queries of a group that belong to one sequence. Its functions are the three phases
// of their scoring. In the lanes that stand for other queries, `view` is blank.
template <class F>
struct Run {
  PITON_DEVICE void score_blocks() const {
    using Means = MeanTile<F>;
    const bool ranks_them = problem.scores_blocks(view);
    const uint32_t members = __ballot_sync(kAllLanes, ranks_them);
    const int count = __reduce_max_sync(kAllLanes, ranks_them ? view.last_block - 1 : 0);
    for (int first = warp() / 4 * Means::kMeans; first < count;
         first += kWarpgroups * Means::kMeans) {
      const Means tile(problem.keys.means_of(sequence), problem.keys.depth, first + 1, count);
      const int own = first + Means::own_mean();
      for_each_bit(members, [&](int query) {
        const Rank rank = tile.score(queries, query, problem.request.heads);
        store_if(Means::owns_mean() && own < count, ranks + (query * row_ranks + own), rank);
      });
    }
  }

  // Chooses each query's blocks and sets their bits, with one warp for each query. The stage is
  // idle in this phase, so it serves as scratch space.
  PITON_DEVICE void mark_kept_blocks() const {
    auto& scratch = reinterpret_cast<BlockChooser::Scratch*>(stages[warp() / 4].rows)[warp() % 4];
    const int top_m = problem.request.top_m;
    for (int query = warp(); query < plan.size; query += kWarps) {
      const int last_block = __shfl_sync(kAllLanes, view.last_block, query);
      const int all_up_to = last_block < top_m ? last_block + 1 : 0;
      uint32_t* column = bitmaps + query;
      for (int word = lane(); word < words; word += 32) {
        column[word * plan.size] = __funnelshift_lc(~0U, 0, max(all_up_to - 32 * word, 0));
      }
      if (last_block < top_m) continue;
      BlockChooser::prepare(scratch);
      __syncwarp();
      const auto keep = [&](int place, int block) {
        kept[query * top_m + place] = block;
        atomicOr(column + block / 32 * plan.size, 1U << block % 32);
      };
      choose_blocks<BlockChooser>(scratch, ranks + query * row_ranks, top_m, last_block, keep);
    }
    hand_to_async_units();
  }

  template <bool kPaged>
  PITON_DEVICE void score_tokens() const {
    const int block_size = problem.keys.block_size;
    const int end = __reduce_max_sync(kAllLanes, view.seen);
    const Sequence tokens(problem.keys, sequence);
    Rank* own_ranks = held(ranks + Slab<F>::own_token());

    // These three variables describe the slab that is being fetched.
    BlockWalk walk(view.needs_scores ? bitmaps + lane() : nullptr, plan.size, words, warp() / 4);
    int offset = block_size;
    float scale = 0;
    const auto fetch_next = [&] {
      offset += Slab<F>::kTokens;
      if (offset >= block_size) {
        offset = 0;
        if (!walk.advance()) return false;
      }
      const int start = walk.block() * block_size;
      scale = Slab<F>::template fetch<kPaged>(stage, tokens, start + offset,
                                              min(start + block_size, end));
      return true;
    };

    // Each score is finished and stored while the tensor cores work on the next one.
    typename Slab<F>::Shares pending = {};
    int pending_place = -1;
    const auto store_pending = [&] {
      store_if(pending_place >= 0, own_ranks + pending_place, pending.rank());
    };

    for (bool has_more = fetch_next(); has_more;) {
      const uint32_t members = walk.queries();
      const int place = lane() * row_ranks + walk.slot() * block_size + offset;
      const int skips =
          Slab<F>::owns_token() && offset + Slab<F>::own_token() < block_size ? 0 : -1;
      const Slab<F> slab(stage, problem.keys, scale);
      stage.release();
      has_more = fetch_next();
      for_each_bit(members, [&](int query) {
        pending = slab.score(queries, query, problem.request.heads, [&] {
          store_pending();
          pending_place = __shfl_sync(kAllLanes, place, query) | skips;
        });
      });
    }
    store_pending();
  }

  const Problem& problem;
  const GroupPlan& plan;
  const SharedQueries<F>& queries;
  Stage::Memory* stages;
  Stage& stage;
  uint32_t* bitmaps;  // [words, plan.size]
  Rank* ranks;
  int32_t* kept;
  int row_ranks;
  int sequence;
  int words;
  View view;
};

template <class F>
__global__ void __launch_bounds__(kThreads, 1)
    score_groups(const __grid_constant__ Problem problem, const __grid_constant__ Batch batch,
                 const __grid_constant__ GroupPlan plan) {
  extern __shared__ __align__(SharedQueries<F>::kAlignment) char shared[];
  const SharedQueries<F> queries(shared,
                                 reinterpret_cast<float*>(shared + plan.size * F::kQueryBytes));
  auto* stages =
      reinterpret_cast<Stage::Memory*>(shared + plan.size * SharedQueries<F>::kBytesEach);
  // Groups start in reverse order: later queries usually see more, and long jobs should go first.
  const int first = static_cast<int>(gridDim.x - 1 - blockIdx.x) * plan.size;
  const int count = min(plan.size, batch.count - first);
  let_next_kernel_start();
  wait_for_previous_kernel();

  constexpr View kBlank = {.last_block = -1};
  const View view = lane() < count ? problem.view_of(batch.first + first + lane()) : kBlank;
  uint32_t waiting = __ballot_sync(kAllLanes, view.needs_scores || view.chooses_blocks);
  if (waiting == 0) return;
  load_queries<kThreads, kMaxGroup>(queries, problem.request, batch.first + first, count);
  Stage stage(stages, warp());

  while (waiting != 0) {
    const int sequence = __shfl_sync(kAllLanes, view.sequence, __ffs(waiting) - 1);
    const bool belongs = (waiting >> lane() & 1) != 0 && view.sequence == sequence;
    waiting &= ~__ballot_sync(kAllLanes, belongs);
    const Run<F> run = {
        .problem = problem,
        .plan = plan,
        .queries = queries,
        .stages = stages,
        .stage = stage,
        .bitmaps = reinterpret_cast<uint32_t*>(stages + kWarpgroups),
        .ranks = batch.ranks + int64_t{first} * batch.row_ranks,
        .kept = batch.kept + int64_t{first} * problem.listed_blocks,
        .row_ranks = batch.row_ranks,
        .sequence = sequence,
        .words = __reduce_max_sync(kAllLanes, belongs ? view.last_block : 0) / 32 + 1,
        .view = belongs ? view : kBlank,
    };
    __syncthreads();
    run.score_blocks();
    __syncthreads();
    run.mark_kept_blocks();
    __syncthreads();
    if (problem.keys.page_table == nullptr) {
      run.template score_tokens<false>();
    } else {
      run.template score_tokens<true>();
    }
    // This group is about to finish, and a later one will start on this SM. Its queries are
    // prefetched.
    if (const int next = first - plan.at_once * plan.size;
        next >= 0 && waiting == 0 && threadIdx.x % kWarpgroupThreads == 0) {
      const int query_bytes = problem.request.heads * problem.keys.depth * F::kElementBytes;
      prefetch_to_l2(problem.request.queries + int64_t{batch.first + next} * query_bytes,
                     plan.size * query_bytes);
    }
  }
}

__global__ void __launch_bounds__(kChooserThreads, 4)
    choose_rows(const __grid_constant__ Problem problem, const __grid_constant__ Batch batch) {
  __shared__ TokenChooser::Scratch scratch;
  extern __shared__ int32_t kept[];
  // The first rows were scored last, so they are still in L2.
  const int64_t row = blockIdx.x;
  const int query = batch.first + static_cast<int>(row);
  let_next_kernel_start();
  TokenChooser::prepare(scratch);
  wait_for_previous_kernel();
  for (int i = threadIdx.x; i < problem.listed_blocks; i += kChooserThreads) {
    copy_word_async(kept + i, batch.kept + row * problem.listed_blocks + i);
  }
  const View view = problem.view_of(query);
  wait_for_copies();
  __syncthreads();
  choose_tokens<TokenChooser>(scratch, problem, query, view, batch.ranks + row * batch.row_ranks,
                              kept);
}

int row_ranks(const Problem& problem) {
  return std::max(problem.max_candidates, round_up(problem.max_blocks, 32));
}

int64_t row_bytes(const Problem& problem) {
  return row_ranks(problem) * sizeof(Rank) + problem.listed_blocks * sizeof(int32_t);
}

// Returns the number of queries in a batch. Batches are of equal size, and are as few as the limit
// on the workspace allows.
int batch_rows(const Problem& problem) {
  const int64_t count = problem.request.count;
  const int64_t most = std::max<int64_t>(kWorkspaceBytes / row_bytes(problem), 1);
  return static_cast<int>(ceil_div(count, ceil_div(count, most)));
}

// Chooses the size of a group. Larger groups share more loads, so it starts from the largest that
// fits in shared memory, and then shrinks it so that every wave of thread blocks is full.
template <class F>
GroupPlan plan_groups(const Problem& problem, int rows) {
  // Queries that keep all blocks share every load anyway, and their work varies, so smaller groups
  // balance the load better.
  int most = problem.keeps_all_blocks ? 8 : kMaxGroup;
  const int words = ceil_div(problem.max_blocks, 32);
  while (most > 1 && shared_bytes<F>({.size = most, .words = words}) > kMaxSharedBytes) --most;
  const int each = ceil_div(rows, multiprocessors());
  return {ceil_div(each, ceil_div(each, most)), multiprocessors(), words};
}

}  // namespace

int64_t prefill_workspace_bytes(const Problem& problem) {
  return batch_rows(problem) * row_bytes(problem);
}

void prefill(const Problem& problem, void* workspace, cudaStream_t stream) {
  const int rows = batch_rows(problem);
  Batch batch = {.row_ranks = row_ranks(problem), .ranks = static_cast<Rank*>(workspace)};
  batch.kept = reinterpret_cast<int32_t*>(batch.ranks + int64_t{rows} * batch.row_ranks);
  with_format(problem.request, [&]<class F>(F) {
    const GroupPlan plan = plan_groups<F>(problem, rows);
    allow_shared_bytes(score_groups<F>, kMaxSharedBytes);
    allow_shared_bytes(choose_rows, kMaxSharedBytes - 1024 - sizeof(TokenChooser::Scratch));
    for (; batch.first < problem.request.count; batch.first += batch.count) {
      batch.count = std::min(rows, problem.request.count - batch.first);
      Launch(ceil_div(batch.count, plan.size), kThreads, shared_bytes<F>(plan), stream)(
          score_groups<F>, problem, batch, plan);
      Launch(batch.count, kChooserThreads, problem.listed_blocks * sizeof(int32_t), stream)(
          choose_rows, problem, batch);
    }
  });
}

}  // namespace piton::hisa::cuda
